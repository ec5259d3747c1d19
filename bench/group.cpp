// Latency from a majority's suspicion until all three members have published the view, over loopback.
#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <spdlog/spdlog.h>

#include <list>
#include <random>
#include <thread>

#include "bench/loopback_listener.hpp"
#include "engine/os/temporary_directory.hpp"
#include "tools/systoled/group/node.hpp"

namespace systole::bench {
namespace {

/// Three group_nodes in this process, with the daemon's threads, links, stores and view tables. Verdicts are
/// submitted directly, without a shard.
class three_member_group {
public:
    explicit three_member_group(const group::name_list& peers) {
        group_settings settings{.names = {"a", "b", "c"}};
        for (const auto& [socket, address] : std::array<loopback_listener, 3>{})
            settings.addresses.push_back(
                {net::ip_address::from_v4(address.sin_addr.s_addr), ntohs(address.sin_port)});
        for (; settings.self_index < 3; ++settings.self_index) {
            settings.state_dir = directory_.get_path() / settings.names[settings.self_index];
            members_.emplace_back(settings).node.submit_verdicts(peers);
        }
        wait_until([](const shm::view_table& view_table) {
            return view_table.summary.get()->expiry_time > monotonic_now();
        });
    }

    /// Submits `peers` as suspect, and returns the microseconds until every member has published a view with
    /// `failed_count` failed peers in total.
    double measure_view_latency(std::span<std::string> peers, std::size_t failed_count) {
        std::array<group::name_list, 3> verdicts;  // each member submits them in a different order
        for (group::name_list& member_verdicts : verdicts) {
            std::ranges::shuffle(peers, random_);
            for (const std::string& peer : peers) member_verdicts.push_back(peer, group::verdict::suspect);
        }
        std::this_thread::sleep_for(idle_period);
        const instant start_time = monotonic_now();
        for (std::size_t index = 0; running_member & member : members_)
            member.node.submit_verdicts(verdicts[index++]);
        instant end_time;
        wait_until([&](const shm::view_table& view_table) {
            std::size_t count = 0;
            const auto view = view_table.read_view([&](std::uint64_t generation) {
                view_table.for_each(
                    [&](const auto& entry) { count += entry.verdict.get().is_failed_in(generation); });
            });
            if (view) end_time = std::max(end_time, view->publish_time);
            return view && count == failed_count;
        });
        return to_real(end_time - start_time) / 1e3;
    }

    /// Idle time before each sample, so that the failure is not batched with the previous one. io_lower_bound
    /// idles equally long, so that its caches are equally cold.
    static constexpr duration idle_period = group::max_batch_delay;

private:
    struct running_member {
        explicit running_member(const group_settings& settings)
            : node{settings,
                   keys,
                   settings.addresses[settings.self_index],
                   view_table,
                   {[](auto, auto) {}, [] {}}} {}

        shared_keys keys{std::vector<net::cluster_key>{}};
        os::descriptor memory_file{memfd_create("view_table", 0)};
        shm::view_table_writer view_table{memory_file, {}};
        group_node node;
        std::jthread thread{[this](const std::stop_token& stop_token) { node.run(stop_token); }};
    };

    // Views carry their publish_time, so this polls slowly and does not compete with the members for a core.
    void wait_until(const auto& predicate) {
        const instant deadline = monotonic_now() + 20s;
        do {
            ensure(monotonic_now() < deadline, "the members did not publish the expected view within 20 s");
            std::this_thread::sleep_for(idle_period);
        } while (!std::ranges::all_of(members_, [&](const running_member& member) {
            return predicate(member.view_table.get_table());
        }));
    }

    os::temporary_directory directory_;
    std::list<running_member> members_;
    std::mt19937 random_;
};

/// The protocol's minimum I/O as plain system calls: three transfers (vote, proposal, acknowledgement), each
/// followed by a write and an fdatasync() at the receiver.
class io_lower_bound {
public:
    explicit io_lower_bound(std::size_t payload_size) : message_sizes_{payload_size, payload_size, 1} {
        loopback_listener listener;
        sockets_[0] = os::descriptor{socket(AF_INET, SOCK_STREAM, 0)};
        os::check_syscall(connect(sockets_[0].get(), listener.get_sockaddr(), sizeof listener.address),
                          "connect() to the loopback listener failed");
        sockets_[1] = os::descriptor{accept(listener.socket.get(), nullptr, nullptr)};
        for (const int side_index : {0, 1}) {
            const int enable = 1;
            setsockopt(sockets_[side_index].get(), IPPROTO_TCP, TCP_NODELAY, &enable, sizeof enable);
            files_[side_index] =
                os::descriptor{creat((directory_.get_path() / std::to_string(side_index)).c_str(), 0600)};
        }
    }

    double measure_latency() {
        instant end_time;
        std::jthread coordinator{[&] { end_time = run_side(1); }};
        std::this_thread::sleep_for(three_member_group::idle_period);
        const instant start_time = monotonic_now();
        run_side(0);
        coordinator.join();
        return to_real(end_time - start_time) / 1e3;
    }

private:
    instant run_side(std::size_t side_index) {
        std::string& bytes = buffers_[side_index];
        for (std::size_t hop = 0; hop < message_sizes_.size(); ++hop) {
            const std::size_t size = message_sizes_[hop];
            ensure(hop % 2 == side_index
                       ? send(sockets_[side_index].get(), bytes.data(), size, 0) > 0
                       : recv(sockets_[side_index].get(), bytes.data(), size, MSG_WAITALL) > 0 &&
                             write(files_[side_index].get(), bytes.data(), size) > 0 &&
                             fdatasync(files_[side_index].get()) == 0,
                   "send, recv, write or fdatasync failed in io_lower_bound");
        }
        return monotonic_now();
    }

    os::temporary_directory directory_;
    std::array<std::size_t, 3> message_sizes_;
    std::array<std::string, 2> buffers_{std::string(message_sizes_[0], 'x'),
                                        std::string(message_sizes_[0], 'x')};
    std::array<os::descriptor, 2> sockets_;
    std::array<os::descriptor, 2> files_;
};

benchmark_result measure_views(const std::string& name, std::size_t failures_per_view,
                               std::size_t group_count, std::size_t views_per_group) {
    spdlog::set_level(spdlog::level::err);
    std::vector<std::string> peers(100'000);
    group::name_list initial_verdicts;
    for (std::size_t index = 0; std::string & peer : peers)
        initial_verdicts.push_back(peer = fmt::format("swarm-{}", index++), group::verdict::alive);
    std::ranges::shuffle(peers, std::mt19937{});

    sample_set view_latencies;
    sample_set lower_bound_latencies;
    io_lower_bound lower_bound{initial_verdicts.get_bytes().size() * failures_per_view / peers.size()};
    for (; group_count > 0; --group_count) {
        three_member_group members{initial_verdicts};
        for (std::size_t failed_count = 0; failed_count < views_per_group * failures_per_view;
             failed_count += failures_per_view) {
            view_latencies.add(members.measure_view_latency(
                std::span{peers}.subspan(failed_count, failures_per_view), failed_count + failures_per_view));
            lower_bound_latencies.add(lower_bound.measure_latency());
        }
    }
    return {name, view_latencies.get_median(), lower_bound_latencies.get_median(), "us",
            fmt::format("against 3 transfers and 3 syncs; target 2; maximum {:.0f} against {:.0f}",
                        view_latencies.get_max(), lower_bound_latencies.get_max())};
}

const registration single_failure_registration{
    {"view_1"}, [] { return benchmark_results{measure_views("view_1", 1, 1, 41)}; }};
const registration mass_failure_registration{
    {"view_50k"}, [] { return benchmark_results{measure_views("view_50k", 50'000, 9, 1)}; }};

}  // namespace
}  // namespace systole::bench
