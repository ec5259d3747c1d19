// Duration of `systole status`, a `systole top` frame and a metrics scrape, at increasing peer counts.
#include <fmt/core.h>

#include <cstdlib>
#include <thread>

#include "bench/loopback_listener.hpp"
#include "client/table_scan.hpp"
#include "tools/systole/demo/memif_testbed.hpp"

namespace systole::bench {
namespace {

constexpr std::array<std::pair<std::size_t, std::string_view>, 3> query_fleet_sizes{
    {{1'000, "1k"}, {100'000, "100k"}, {1'000'000, "1m"}}};
constexpr auto query_names =
    std::to_array<std::string_view>({"status", "status_all", "status_json", "top_frame", "scrape"});

double measure_milliseconds(const auto& work) { return to_real(time_batch(1, work).elapsed) / 1e6; }

double time_command(const std::string& arguments) {
    const std::string command_line =
        fmt::format("exec '{}' {} >/dev/null 2>&1", (get_tools_directory() / "systole").string(), arguments);
    return measure_milliseconds(
        [&] { ensure(std::system(command_line.c_str()) == 0, "systole " + arguments + " failed"); });
}

double time_request(const sockaddr_in& server, std::string_view path, std::string_view expected) {
    std::string response;
    const double elapsed = measure_milliseconds([&] {
        const os::descriptor connection{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
        os::check_syscall(
            connect(connection.get(), reinterpret_cast<const sockaddr*>(&server), sizeof server),
            "cannot scrape");
        const std::string request = fmt::format("GET {} HTTP/1.0\r\n\r\n", path);
        os::check_syscall(write(connection.get(), request.data(), request.size()), "cannot scrape");
        std::array<char, 16384> buffer{};
        for (ssize_t size = 0; (size = read(connection.get(), buffer.data(), buffer.size())) > 0;)
            response.append(buffer.data(), static_cast<std::size_t>(size));
    });
    ensure(response.find(expected) != std::string::npos,
           "the HTTP response does not contain " + std::string{expected});
    return elapsed;
}

/// Milliseconds for each of `query_names`, and for a trivial request through the same interface.
struct query_times {
    std::array<sample_set, query_names.size()> loaded_times;
    std::array<sample_set, query_names.size()> idle_times;
};

query_times measure_fleet_queries(std::size_t peer_count) {
    const sockaddr_in server = loopback_listener{}.address;
    const memif_testbed testbed{
        {get_tools_directory(), peer_count, 2s, false,
         fmt::format("[metrics]\nlisten = \"127.0.0.1:{}\"\n", ntohs(server.sin_port))}};
    if (!testbed.wait_until_all_alive(60s))
        testbed.throw_with_log("not all swarm peers were alive within 60 s");
    // Kill 1% of the peers, so that there are failures to rank and transitions in the ring.
    (void)testbed.send_command(
        fmt::format("kill {}-{}", peer_count / 2, peer_count / 2 + peer_count / 100 - 1));
    const client::attachment attachment{testbed.get_node_name()};
    const auto& suspicion_counter =
        attachment.get_segment()
            .shards[0]
            .counters.transition_counts[static_cast<std::size_t>(peer_state::suspect)];
    for (const instant deadline = monotonic_now() + 30s; suspicion_counter.get() < peer_count / 100;
         std::this_thread::sleep_for(10ms))
        ensure(monotonic_now() < deadline, "not all killed peers were suspected within 30 s");

    const std::string status_command = "status --node " + testbed.get_node_name();
    const std::string top_command =
        fmt::format("top --node {} --every 0s --rows 50 --frames ", testbed.get_node_name());
    const std::string expected_metric =
        fmt::format("systole_peers{{state=\"suspect\"}} {}", peer_count / 100);
    query_times times;
    for (int round = 0; round < 9; ++round) {
        times.loaded_times[0].add(time_command(status_command));
        times.loaded_times[1].add(time_command(status_command + " --all"));
        times.loaded_times[2].add(time_command(status_command + " --json"));
        const int frame_count = peer_count < 100'000 ? 100 : 10;
        times.loaded_times[3].add(
            (time_command(top_command + std::to_string(frame_count + 1)) - time_command(top_command + "1")) /
            frame_count);
        times.loaded_times[4].add(time_request(server, "/metrics", expected_metric));
        for (sample_set& idle_samples : std::span{times.idle_times}.first(4))
            idle_samples.add(time_command("--version"));
        times.idle_times[4].add(time_request(server, "/", "404"));
    }
    ensure(suspicion_counter.get() == peer_count / 100, "a running peer was suspected during the queries");
    return times;
}

benchmark_results measure_queries() {
    benchmark_results results;
    query_times previous_times;
    for (std::size_t size_index = 0; size_index < query_fleet_sizes.size(); ++size_index) {
        const auto [peer_count, suffix] = query_fleet_sizes[size_index];
        const query_times times = measure_fleet_queries(peer_count);
        const std::size_t growth_factor =
            size_index > 0 ? peer_count / query_fleet_sizes[size_index - 1].first : 0;
        for (std::size_t query_index = 0; query_index < query_names.size(); ++query_index) {
            const std::string reference =
                size_index > 0 ? fmt::format("{} x that for {}; target at most 1", growth_factor,
                                             query_fleet_sizes[size_index - 1].second)
                : query_names[query_index] == "scrape" ? "a request that returns 404"
                                                       : "systole --version";
            results.push_back(
                {fmt::format("{}_{}", query_names[query_index], suffix),
                 times.loaded_times[query_index].get_median(),
                 size_index > 0 ? previous_times.loaded_times[query_index].get_median() *
                                      static_cast<double>(growth_factor)
                                : times.idle_times[query_index].get_median(),
                 "ms",
                 fmt::format("{}; maximum {:.3g}", reference, times.loaded_times[query_index].get_max())});
        }
        previous_times = times;
    }
    return results;
}

std::vector<std::string> make_query_benchmark_names() {
    std::vector<std::string> names;
    for (const auto& [peer_count, suffix] : query_fleet_sizes) {
        for (const std::string_view query_name : query_names)
            names.push_back(fmt::format("{}_{}", query_name, suffix));
    }
    return names;
}

const registration query_registration{make_query_benchmark_names(), measure_queries};

}  // namespace
}  // namespace systole::bench
