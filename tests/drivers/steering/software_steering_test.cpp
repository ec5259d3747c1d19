#include "drivers/steering/software_steering.hpp"

#include <gtest/gtest.h>

#include "client/reading.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "engine/shm/name_index.hpp"
#include "tests/support/swarm_cluster.hpp"
#include "tools/systoled/poll_step.hpp"

namespace systole::test {
namespace {

/// A simulated queue whose `receive_hook` can stall the reader inside `receive`.
struct stallable_queue final : drivers::driver {
    stallable_queue(sim::network& net, sim::port::settings settings) : port{net, make_address(1), settings} {}

    [[nodiscard]] drivers::driver_traits get_traits() const noexcept override { return port.get_traits(); }
    net::rx_burst receive(instant now) noexcept override {
        const net::rx_burst burst = port.receive(now);
        if (receive_hook) std::exchange(receive_hook, nullptr)();
        return burst;
    }
    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override {
        port.send(datagrams, now);
    }
    net::link_health poll_health(instant now) noexcept override {
        net::link_health total;
        for (stallable_queue* queue : *device)
            total.rx_drop_count += queue->port.poll_health(now).rx_drop_count;
        return total;
    }
    void wait(instant /*deadline*/) noexcept override {}

    sim::port port;
    std::function<void()> receive_hook;
    const std::vector<stallable_queue*>* device = nullptr;
};

struct device_layout {
    std::size_t steered_queue_count;
    std::size_t shared_queue_count;
    bool is_steering_correct = true;
    bool has_timestamps = false;
};

/// Shards that watch peers at an interval of 2 ms. Peer p-N is on shard N % shard_count, and "b" on shard 0.
template <std::size_t shard_count = 3, std::size_t peers_per_shard = 10>
struct sharded_monitor : cluster {
    static constexpr std::size_t peer_count = peers_per_shard * shard_count;
    static constexpr duration interval = 2ms;

    explicit sharded_monitor(device_layout layout) {
        drivers::queue_set device_queues{.has_device_wide_drop_count = true};
        for (std::size_t index = 0; index < layout.steered_queue_count + layout.shared_queue_count; ++index) {
            auto queue =
                std::make_unique<stallable_queue>(net, sim::port::settings{256, layout.has_timestamps});
            queue->device = &queues;
            queues.push_back(queue.get());
            (index < layout.steered_queue_count ? device_queues.steered_queues : device_queues.shared_queues)
                .push_back(std::move(queue));
        }
        if (layout.steered_queue_count > 0 && layout.is_steering_correct)
            net.steering_function = [](const sim::packet& packet) {
                return net::transport_table{protocol_transports}.get_owner_shard({packet.payload}, 0,
                                                                                 shard_count);
            };
        ports = make_shard_drivers(std::move(device_queues), shard_count, protocol_transports);

        std::vector<peer_settings> watched_peers;
        watched_peers.reserve(peer_count);
        for (std::size_t peer = 0; peer < peer_count; ++peer)
            watched_peers.push_back({format_swarm_peer_name("p", peer), make_address(3), interval});
        watched_peers.push_back({"b", make_address(2), interval});
        local_node.emplace(
            segment.get_segment(),
            node_settings{net::key_ring{net::cluster_key{1}}, swarm_cluster::make_identity_table("a"), 256},
            watched_peers, net::random_stream{{1}}, net.now());
        host_b = &start_host({make_address(2), swarm_cluster::make_identity_table("b")});
        start_host({make_address(3), make_swarm_identity_table("p", peer_count, 1)});
        run(60ms);
    }

    /// Steps the shards that are not stalled for `span`, and counts the suspicions that a reader would see.
    void run(duration span) {
        for (const instant end = net.now() + span; net.now() < end;) {
            run_for(25us);
            for (std::size_t index = 0; index < shard_count; ++index) {
                if (std::exchange(is_stalled[index], true)) continue;
                run_poll_step(local_node->get_shard(index), *ports[index], net.now());
                is_stalled[index] = false;
            }
            for (std::size_t index = 0; index < shard_count; ++index)
                false_suspicion_count += count_peers(index, peer_state::suspect);
        }
    }

    [[nodiscard]] std::size_t count_peers(std::uint32_t shard, peer_state expected_state) const {
        std::size_t match_count = 0;
        for (std::uint32_t peer = 0; peer < peer_count / shard_count; ++peer) {
            const shm::slot_id slot = segment.get_segment().geometry.to_slot(shard, peer);
            match_count += client::read_peer(segment.get_segment(), slot, net.now()).state == expected_state;
        }
        return match_count;
    }

    [[nodiscard]] std::array<std::size_t, shard_count> count_peers(peer_state expected_state) const {
        std::array<std::size_t, shard_count> counts{};
        for (std::uint32_t shard = 0; shard < shard_count; ++shard)
            counts[shard] = count_peers(shard, expected_state);
        return counts;
    }

    [[nodiscard]] peer_state get_peer_b_state() const {
        return client::read_peer(segment.get_segment(), find_peer(segment.get_segment(), "b")->slot,
                                 net.now())
            .state;
    }

    [[nodiscard]] const shm::shard_block& get_shard_block(std::size_t shard) const {
        return segment.get_segment().shards[shard];
    }

    std::vector<stallable_queue*> queues;
    drivers::driver_list ports;
    shm::private_segment segment{node::compute_geometry({}, peer_count + 1, shard_count)};
    std::optional<node> local_node;
    host* host_b;
    std::array<bool, shard_count> is_stalled{};
    std::size_t false_suspicion_count = 0;
};

using per_shard = std::array<std::size_t, 3>;

constexpr device_layout steering_device{3, 1};
constexpr device_layout one_queue_device{0, 1};
constexpr device_layout hashing_device{0, 3};

TEST(software_steering, verdicts_are_correct_for_any_rx_queue) {
    for (const device_layout layout :
         {steering_device, one_queue_device, hashing_device, device_layout{0, 2, false, true},
          device_layout{0, 5}, device_layout{3, 0, false}, device_layout{3, 1, false, true}}) {
        sharded_monitor monitor{layout};
        const host& remote_monitor = monitor.start_host(
            {make_address(4), swarm_cluster::make_identity_table("c"), {{"a", make_address(1), 2ms}}});
        monitor.run(40ms);
        EXPECT_EQ(monitor.count_peers(peer_state::alive), (per_shard{10, 10, 10}));
        EXPECT_EQ(remote_monitor.get_state("a"), peer_state::alive);
        EXPECT_EQ(monitor.get_peer_b_state(), peer_state::alive);
        monitor.kill_host(*monitor.host_b);
        monitor.run(9ms);
        EXPECT_EQ(monitor.get_peer_b_state(), peer_state::suspect);
        EXPECT_EQ(monitor.false_suspicion_count, 0);
        for (const shm::shard_block& shard : monitor.segment.get_segment().shards)
            EXPECT_EQ(shard.counters.drop_counts[static_cast<std::size_t>(drop_reason::unknown_stream)].get(),
                      0);
    }
}

TEST(software_steering, every_shard_receives_its_packets_at_the_maximum_shard_count) {
    for (const device_layout layout : {device_layout{shm::max_shards, 1}, one_queue_device}) {
        sharded_monitor<shm::max_shards, 3> monitor{
            layout};  // few peers, so the first responses fit in a queue
        monitor.kill_host(*monitor.host_b);
        monitor.run(9ms);
        EXPECT_EQ(std::ranges::count(monitor.count_peers(peer_state::alive), 3), shm::max_shards);
        EXPECT_EQ(monitor.get_peer_b_state(), peer_state::suspect);
        EXPECT_EQ(monitor.false_suspicion_count, 0);
    }
}

TEST(software_steering, a_stalled_shard_turns_only_its_own_peers_unknown) {
    for (const device_layout layout : {steering_device, one_queue_device, hashing_device}) {
        for (const std::size_t stalled_shard : {0U, 1U}) {
            sharded_monitor monitor{layout};
            monitor.is_stalled[stalled_shard] = true;
            monitor.run(100ms);  // long enough to overflow a steered queue
            EXPECT_EQ(monitor.count_peers(stalled_shard, peer_state::unknown), 10);
            monitor.kill_host(*monitor.host_b);
            monitor.run(9ms);
            EXPECT_EQ(monitor.get_peer_b_state(),
                      stalled_shard == 0 ? peer_state::unknown : peer_state::suspect);
            monitor.is_stalled[stalled_shard] = false;
            monitor.run(20ms);
            EXPECT_EQ(monitor.count_peers(peer_state::alive), (per_shard{10, 10, 10}));
            EXPECT_EQ(monitor.get_peer_b_state(), peer_state::suspect);
            EXPECT_EQ(monitor.false_suspicion_count, 0);
            for (const std::size_t other_shard : {1 - stalled_shard, std::size_t{2}}) {
                EXPECT_EQ(monitor.get_shard_block(other_shard).progress.unobserved_time.get(), 0ns);
                EXPECT_EQ(monitor.get_shard_block(other_shard).counters.lost_count.get(), 0);
            }
        }
    }
}

TEST(software_steering, a_stall_with_a_queue_locked_blinds_only_dependent_shards_and_causes_no_suspicion) {
    for (const device_layout layout :
         {one_queue_device, hashing_device, device_layout{3, 0, false}, steering_device}) {
        sharded_monitor monitor{layout};
        const bool is_input_of_other_shards = layout.steered_queue_count == 0 || !layout.is_steering_correct;
        per_shard alive_counts{};
        monitor.queues.back()->receive_hook = [&] {
            monitor.run(50ms);
            alive_counts = monitor.count_peers(peer_state::alive);
            monitor.kill_host(*monitor.host_b);
            monitor.run(50ms);
        };
        monitor.run(1ms);
        EXPECT_EQ(alive_counts[0] + alive_counts[1] + alive_counts[2] == 20, !is_input_of_other_shards);
        monitor.run(12ms);
        EXPECT_EQ(monitor.get_peer_b_state(), peer_state::suspect);
        EXPECT_EQ(monitor.count_peers(peer_state::alive), (per_shard{10, 10, 10}));
        EXPECT_EQ(monitor.false_suspicion_count, 0);
    }
}

TEST(software_steering, ring_overflow_counts_as_drops_of_its_shard_only) {
    sharded_monitor monitor{one_queue_device};
    monitor.is_stalled[1] = true;
    for (int packet = 0; packet < 6000; ++packet)
        monitor.net.inject({make_address(9), make_address(1), std::vector<std::uint8_t>(150, 1)},
                           packet * 2us);
    monitor.run(40ms);
    monitor.is_stalled[1] = false;
    monitor.run(20ms);
    EXPECT_GT(monitor.get_shard_block(1).counters.lost_count.get(), 1000);
    EXPECT_EQ(monitor.get_shard_block(0).counters.lost_count.get() +
                  monitor.get_shard_block(2).counters.lost_count.get(),
              0);
    EXPECT_EQ(monitor.count_peers(peer_state::alive), (per_shard{10, 10, 10}));
    EXPECT_EQ(monitor.false_suspicion_count, 0);
}

}  // namespace
}  // namespace systole::test
