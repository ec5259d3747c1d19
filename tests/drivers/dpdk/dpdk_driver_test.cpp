// The DPDK driver on virtual devices, whose traffic, clock and flow rules the test controls.
#include "drivers/dpdk/dpdk_driver.hpp"

#include <gtest/gtest.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf_dyn.h>

#include <fstream>

#include "client/reading.hpp"
#include "drivers/ip_stack/ip_stack.hpp"
#include "drivers/steering/software_steering.hpp"
#include "engine/os/temporary_directory.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "tests/support/fake_nic_clock.hpp"
#include "tests/support/swarm_cluster.hpp"
#include "tools/systoled/poll_step.hpp"

namespace systole::test {
namespace {

const net::local_interface engine_interface{{2, 0, 0, 0, 0, 1}, make_address(1)};
const net::local_interface swarm_interface{{2, 0, 0, 0, 0, 3}, make_address(3)};

instant simulated_time;

drivers::queue_set open_device(std::string device, std::size_t shard_count) {
    const drivers::dpdk_settings options{.device = std::move(device),
                                         .read_clock = []() noexcept { return simulated_time; }};
    return drivers::open_dpdk({protocol_transports, make_address(1), shard_count, 16, {}, options});
}

struct nic_capabilities {
    std::size_t shard_count = 1;
    std::optional<fake_nic_clock> clock;
    bool can_read_clock = false;
    std::size_t max_rule_count = 0;
};

/// A node on DPDK's null device, which RX and TX callbacks connect to a simulated swarm.
struct null_nic : cluster {
    static constexpr std::uint32_t peer_count = 48;
    static inline null_nic* instance = nullptr;

    explicit null_nic(const nic_capabilities& device_capabilities) : capabilities{device_capabilities} {
        instance = this;
        drivers::queue_set queues = open_device("net_null0,no-rx=1", capabilities.shard_count);
        steered_queue_count = queues.steered_queues.size();
        rx_queues.resize(steered_queue_count + queues.shared_queues.size());
        ports = make_shard_drivers(std::move(queues), capabilities.shard_count, protocol_transports);
        for (std::size_t queue = 0; queue < rx_queues.size(); ++queue) {
            const auto id = static_cast<std::uint16_t>(queue);
            callbacks.emplace_back(rte_eth_add_rx_callback(0, id, handle_rx_burst, nullptr),
                                   rte_eth_add_tx_callback(0, id, handle_tx_burst, nullptr));
        }
        rx_pool.reset(rte_pktmbuf_pool_create("wire", 1023, 0, 0, 1024, SOCKET_ID_ANY));
        rte_mbuf_dyn_rx_timestamp_register(&timestamp_offset, &timestamp_flag);

        std::vector<peer_settings> watched_peers;
        watched_peers.reserve(peer_count);
        for (std::size_t peer = 0; peer < peer_count; ++peer)
            watched_peers.push_back({format_swarm_peer_name("p", peer), make_address(3), 10ms});
        local_node.emplace(
            segment.get_segment(),
            node_settings{net::key_ring{net::cluster_key{1}}, swarm_cluster::make_identity_table("a"), 4096},
            watched_peers, net::random_stream{{1}}, net.now());
        swarm = &start_host({make_address(3), make_swarm_identity_table("p", peer_count, 1)});
        net.tap = [&](const sim::packet& packet) {
            net::tx_datagram datagram{packet.to, static_cast<std::uint8_t>(packet.payload.size())};
            std::ranges::copy(packet.payload, datagram.data.begin());
            const auto rule = rules.find(native::read_shard_selector(packet.payload));
            enqueue_rx_frame(rule != rules.end() ? rule->second : net.get_random()() % rx_queues.size(),
                             [&](std::uint8_t* frame) {
                                 return write_udp(frame, swarm_interface, engine_interface.mac, datagram);
                             });
            if (is_type(packet, native::message_type::heartbeat))
                arrival_times[native::read_token(packet.payload).get_slot()] = net.now();
            return false;
        };
    }

    null_nic(const null_nic&) = delete;
    null_nic& operator=(const null_nic&) = delete;

    // Callbacks survive closing the device, and would be called for the next device with its port ID.
    ~null_nic() {
        for (std::uint16_t queue = 0; const auto& [rx_callback, tx_callback] : callbacks) {
            rte_eth_remove_rx_callback(0, queue, rx_callback);
            rte_eth_remove_tx_callback(0, queue++, tx_callback);
        }
        instance = nullptr;
    }

    /// Advances time by a random duration of up to 200 us, and steps each shard once.
    void poll() {
        run_for(duration{1 + net.get_random()() % 200'000});
        simulated_time = net.now();
        for (std::size_t shard = 0; shard < capabilities.shard_count; ++shard)
            run_poll_step(local_node->get_shard(shard), *ports[shard], net.now());
    }

    void poll_for(duration span) {
        for (const instant end = net.now() + span; net.now() < end;) poll();
    }

    [[nodiscard]] std::size_t count_peers(peer_state expected_state) const {
        std::size_t match_count = 0;
        for (std::uint32_t slot = 0; slot < peer_count; ++slot)
            match_count += client::read_peer(segment.get_segment(), shm::slot_id{slot}, net.now()).state ==
                           expected_state;
        return match_count;
    }

    void enqueue_rx_frame(std::size_t queue, const auto& write) {
        statistics.imissed += is_overflowing;
        if (is_overflowing) return;
        rte_mbuf* const buffer = rte_pktmbuf_alloc(rx_pool.get());
        buffer->pkt_len = buffer->data_len =
            static_cast<std::uint16_t>(write(rte_pktmbuf_mtod(buffer, std::uint8_t*)));
        if (capabilities.clock && net.get_random()() % 1000 >= missing_timestamps_per_mille) {
            buffer->ol_flags |= timestamp_flag;
            *RTE_MBUF_DYNFIELD(buffer, timestamp_offset, std::uint64_t*) =
                capabilities.clock->get_ticks(net.now());
        }
        rx_queues[queue].push_back(buffer);
    }

    static std::uint16_t handle_rx_burst(std::uint16_t, std::uint16_t queue, rte_mbuf** buffers,
                                         std::uint16_t count, std::uint16_t capacity, void*) {
        for (auto& rx_queue = instance->rx_queues[queue]; count < capacity && !rx_queue.empty();
             rx_queue.pop_front())
            buffers[count++] = rx_queue.front();
        return count;
    }

    static std::uint16_t handle_tx_burst(std::uint16_t, std::uint16_t, rte_mbuf** buffers,
                                         std::uint16_t count, void*) {
        null_nic& nic = *instance;
        count = std::min(count, nic.tx_capacity);
        for (const rte_mbuf* buffer : std::span{buffers, count}) {
            net::rx_datagram datagram;
            if (nic.neighbour.receive_frame({rte_pktmbuf_mtod(buffer, std::uint8_t*), buffer->data_len},
                                            datagram, simulated_time))
                nic.net.inject(
                    {datagram.from, make_address(3), {datagram.payload.begin(), datagram.payload.end()}},
                    50us);
            // All ARP replies arrive on queue 0, whichever queue sent the request.
            while (nic.neighbour.has_control_frames())
                nic.enqueue_rx_frame(
                    0, [&](std::uint8_t* frame) { return nic.neighbour.write_control_frame(frame); });
        }
        return count;
    }

    nic_capabilities capabilities;
    std::vector<std::pair<const rte_eth_rxtx_callback*, const rte_eth_rxtx_callback*>> callbacks;
    std::map<std::uint8_t, std::uint16_t> rules;  ///< from selector byte to queue
    std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)> rx_pool{nullptr, rte_mempool_free};
    std::vector<std::deque<rte_mbuf*>> rx_queues;
    drivers::driver_list ports;
    std::size_t steered_queue_count = 0;
    int timestamp_offset = 0;
    std::uint64_t timestamp_flag = 0;
    std::uint64_t missing_timestamps_per_mille = 0;
    std::uint16_t tx_capacity = 64;
    bool is_overflowing = false;
    rte_eth_stats statistics{};
    drivers::ip_stack neighbour{swarm_interface, {}, 1};
    shm::private_segment segment{node::compute_geometry({}, peer_count, capabilities.shard_count)};
    std::optional<node> local_node;
    host* swarm = nullptr;
    std::array<instant, peer_count> arrival_times{};
};

}  // namespace
}  // namespace systole::test

// These override DPDK's functions, because the null device has no clock, drop counter or flow rules.
extern "C" {

int rte_eth_read_clock(std::uint16_t /*port*/, std::uint64_t* ticks) {
    const auto* const nic = systole::test::null_nic::instance;
    if (nic == nullptr || !nic->capabilities.can_read_clock) return -ENOTSUP;
    *ticks = nic->capabilities.clock->get_ticks(systole::test::simulated_time);
    return 0;
}

rte_flow* rte_flow_create(std::uint16_t /*port*/, const rte_flow_attr* /*attr*/,
                          const rte_flow_item pattern[], const rte_flow_action actions[],
                          rte_flow_error* /*error*/) {
    auto* const nic = systole::test::null_nic::instance;
    if (nic->rules.size() == nic->capabilities.max_rule_count) return nullptr;
    while (pattern->type != RTE_FLOW_ITEM_TYPE_RAW) ++pattern;
    nic->rules[*static_cast<const rte_flow_item_raw*>(pattern->spec)->pattern] =
        static_cast<const rte_flow_action_queue*>(actions->conf)->index;
    return reinterpret_cast<rte_flow*>(nic);
}

int rte_eth_stats_get(std::uint16_t /*port*/, rte_eth_stats* stats) {
    *stats = systole::test::null_nic::instance->statistics;
    return 0;
}

int rte_flow_flush(std::uint16_t /*port*/, rte_flow_error* /*error*/) {
    systole::test::null_nic::instance->rules.clear();
    return 0;
}
}

namespace systole::test {
namespace {

TEST(dpdk_driver, measures_gaps_by_the_nics_clock_through_drift_and_a_step) {
    constexpr instant start{1000s};
    for (const auto& [can_read_clock, step] : {std::pair{false, 37s}, {false, -3600s}, {true, 37s}}) {
        const fake_nic_clock clock{.start_time = start, .step_time = start + 6s, .step = step};
        null_nic nic{{.clock = clock, .can_read_clock = can_read_clock}};
        nic.poll_for(2s);
        const shm::shard_block& shard = nic.segment.get_segment().shards[0];
        ASSERT_EQ(shard.counters.timestamp_source.get(), net::timestamp_source::nic);
        const std::uint64_t transition_count = shard.transitions.get_head();

        std::array<std::pair<instant, instant>, null_nic::peer_count>
            previous_times{};  // the true and the recorded arrival time
        duration max_error{};
        std::size_t gap_count = 0;
        while (nic.net.now() < start + 11s) {
            nic.poll();
            for (std::size_t peer = 0; peer < previous_times.size(); ++peer) {
                const instant true_time = nic.arrival_times[peer];
                const instant rx_time = nic.segment.get_segment().records[peer].last_rx_time.get();
                const auto [previous_true_time, previous_rx_time] =
                    std::exchange(previous_times[peer], {true_time, rx_time});
                // Timestamps cannot measure the gap that contains the clock step.
                const bool is_across_step =
                    true_time >= clock.step_time && previous_true_time < clock.step_time + 1ms;
                if (true_time == previous_true_time || previous_true_time == instant{} || is_across_step)
                    continue;
                max_error = std::max(max_error, std::chrono::abs(rx_time - previous_rx_time -
                                                                 (true_time - previous_true_time)));
                ++gap_count;
            }
        }
        std::cout << "the maximum error of " << gap_count << " gaps is " << max_error.count() << " ns\n";
        EXPECT_GT(gap_count, 40'000);
        EXPECT_LT(max_error, 1us);

        nic.missing_timestamps_per_mille = 300;
        nic.poll_for(500ms);
        EXPECT_EQ(shard.transitions.get_head(), transition_count);
        EXPECT_EQ(nic.count_peers(peer_state::alive), null_nic::peer_count);
    }
}

TEST(dpdk_driver, reads_microsecond_timestamps_from_the_pcap_device) {
    constexpr std::size_t packet_count = 64 * 600;
    const auto compute_offset = [](std::size_t packet) {
        return std::chrono::microseconds{packet * 100 + packet * packet % 61};
    };
    const os::temporary_directory directory;
    {
        std::ofstream file{directory.get_path() / "in.pcap"};
        const auto write_record = [&](const auto& data) {
            file.write(reinterpret_cast<const char*>(&data), sizeof data);
        };
        write_record(std::array<std::uint32_t, 6>{0xa1b2'c3d4, 0x0004'0002, 0, 0, 65'535, 1});
        std::array<std::uint8_t, 82> frame{};
        write_udp(frame.data(), swarm_interface, engine_interface.mac, net::tx_datagram{make_address(1), 40});
        for (std::size_t packet = 0; packet < packet_count; ++packet) {
            const auto time = static_cast<std::uint32_t>(compute_offset(packet).count());
            write_record(std::array<std::uint32_t, 4>{1'800'000'000 + time / 1'000'000, time % 1'000'000,
                                                      frame.size(), frame.size()});
            write_record(frame);
        }
    }
    const drivers::queue_set queues =
        open_device("net_pcap0,rx_pcap=" + (directory.get_path() / "in.pcap").string(), 1);
    std::mt19937_64 random{1};
    std::vector<instant> timestamps;
    while (timestamps.size() < packet_count) {
        simulated_time =
            instant{1000s} + compute_offset(timestamps.size() + 63) + duration{random() % 200'000};
        const net::rx_burst burst = queues.shared_queues[0]->receive(simulated_time);
        ASSERT_EQ(burst.datagrams.size(), 64);
        for (const net::rx_datagram& datagram : burst.datagrams) timestamps.push_back(datagram.timestamp);
    }
    duration max_error{};
    for (std::size_t packet = packet_count / 2; packet < packet_count; ++packet)
        max_error =
            std::max(max_error, std::chrono::abs(timestamps[packet] - timestamps[packet - 100] -
                                                 (compute_offset(packet) - compute_offset(packet - 100))));
    std::cout << "the maximum gap error is " << max_error.count() << " ns\n";
    EXPECT_LT(max_error, 1us);
}

TEST(dpdk_driver, uses_flow_rules_if_all_are_accepted_and_software_steering_otherwise) {
    for (const std::size_t max_rule_count : {256U, 100U, 0U}) {
        null_nic nic{{.shard_count = 3, .max_rule_count = max_rule_count}};
        EXPECT_EQ(nic.steered_queue_count, max_rule_count == 256 ? 3 : 0);
        EXPECT_EQ(nic.rules.size(), max_rule_count == 256 ? 256 : 0);
        nic.poll_for(80ms);
        EXPECT_EQ(nic.count_peers(peer_state::alive), null_nic::peer_count);
        if (max_rule_count == 256) {
            // Step only shard 0. Its peers stay alive only if their packets do not pass through another
            // shard's queue.
            nic.capabilities.shard_count = 1;
            nic.poll_for(60ms);
            EXPECT_EQ(nic.count_peers(peer_state::alive), null_nic::peer_count / 3);
            nic.capabilities.shard_count = 3;
        }
        nic.kill_host(*nic.swarm);
        nic.poll_for(60ms);
        EXPECT_EQ(nic.count_peers(peer_state::suspect), null_nic::peer_count);
    }
}

TEST(dpdk_driver, nic_rx_drops_cause_no_suspicion) {
    null_nic nic{{}};
    nic.poll_for(500ms);
    nic.is_overflowing = true;
    for (const instant end = nic.net.now() + 300ms; nic.net.now() < end; nic.poll())
        ASSERT_EQ(nic.count_peers(peer_state::suspect), 0);
    EXPECT_EQ(nic.count_peers(peer_state::unknown), null_nic::peer_count);
    nic.is_overflowing = false;
    nic.poll_for(100ms);
    EXPECT_EQ(nic.count_peers(peer_state::alive), null_nic::peer_count);
    EXPECT_EQ(nic.segment.get_segment().shards[0].counters.lost_count.get(), nic.statistics.imissed);
}

TEST(dpdk_driver, a_full_transmit_queue_or_an_empty_pool_loses_no_state_and_leaks_nothing) {
    null_nic nic{{}};
    rte_mempool* const pool = rte_mempool_lookup("frames-0-0");
    std::vector<rte_mbuf*> allocated_mbufs(pool->size);
    ASSERT_EQ(rte_pktmbuf_alloc_bulk(pool, allocated_mbufs.data(), pool->size), 0);
    nic.poll_for(1500ms);
    EXPECT_EQ(nic.count_peers(peer_state::unknown), null_nic::peer_count);  // no request was sent
    nic.tx_capacity = 0;
    rte_pktmbuf_free_bulk(allocated_mbufs.data(), pool->size);
    nic.poll_for(1500ms);
    EXPECT_EQ(nic.count_peers(peer_state::unknown), null_nic::peer_count);
    nic.tx_capacity = 1;
    nic.poll_for(1s);
    EXPECT_EQ(nic.count_peers(peer_state::alive), null_nic::peer_count);
    EXPECT_EQ(nic.segment.get_segment().shards[0].transitions.get_head(), null_nic::peer_count);
    EXPECT_TRUE(rte_mempool_full(pool));
}

}  // namespace
}  // namespace systole::test
