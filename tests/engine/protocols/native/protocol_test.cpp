#include <numeric>

#include "tests/support/expect_error.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using enum peer_state;
using native::message_type;

/// Records every packet to and from the host b.
struct native_protocol : testing::Test {
    native_protocol() {
        cluster.net.tap = [this](const sim::packet& packet) {
            if (packet.from == cluster.b_address || packet.to == cluster.b_address)
                recording.push_back(packet);
            return true;
        };
    }

    void replay_recording(duration gap) {
        for (std::size_t index = 0; index < recording.size(); ++index)
            cluster.net.inject(recording[index], static_cast<int>(index) * gap);
    }

    [[nodiscard]] std::ptrdiff_t count_recorded(message_type type) const {
        return std::ranges::count_if(recording,
                                     [&](const sim::packet& packet) { return is_type(packet, type); });
    }

    swarm_cluster cluster{{.swarm_size = 1}};
    std::vector<sim::packet> recording;
};

TEST_F(native_protocol, silent_peer_is_unknown_for_one_second_then_probed_every_second) {
    cluster.kill_host(*cluster.b);
    const duration elapsed_time = cluster.run_until_state(suspect);
    EXPECT_TRUE(elapsed_time >= 1s && elapsed_time < 1100ms);
    EXPECT_GE(count_recorded(message_type::request), 3);
    EXPECT_EQ(cluster.monitor->read_peer("b").reason, state_reason::no_answer);
    for (int second = 0; second < 200; ++second) {
        recording.clear();
        cluster.run_for(1s);
        ASSERT_GE(count_recorded(message_type::request), 1);
    }
    cluster.start_b();
    EXPECT_LE(cluster.run_until_state(alive), 1s);
}

TEST_F(native_protocol, unsent_requests_cause_no_suspicion) {
    for (const auto status : {net::tx_status::busy, net::tx_status::failed}) {
        cluster.monitor->port.send_status = status;
        cluster.run_for(10s);
        EXPECT_EQ(cluster.monitor->get_state("b"), unknown);
    }
    cluster.monitor->port.send_status = net::tx_status::sent;
    EXPECT_LE(cluster.run_until_state(alive), 1s);
}

TEST_F(native_protocol, a_peer_that_sends_one_heartbeat_or_none_and_dies_is_suspected) {
    for (const int heartbeat_count : {0, 1}) {
        recording.clear();
        ASSERT_LT(cluster.run_until_state(alive), 2s);
        cluster.run_until([&] { return count_recorded(message_type::heartbeat) == heartbeat_count; }, 1s);
        cluster.kill_host(*cluster.b);
        EXPECT_LE(cluster.run_until_state(suspect), 40ms);
        cluster.start_b();
    }
}

TEST_F(native_protocol, renewing_causes_no_gap) {
    cluster.warm_up();
    const std::uint64_t initial_heartbeat_count = cluster.monitor->read_peer("b").heartbeat_count;
    recording.clear();
    cluster.run_for(200s);
    EXPECT_TRUE(cluster.monitor->events.empty());
    EXPECT_EQ(cluster.monitor->read_peer("b").heartbeat_count - initial_heartbeat_count, 20'000);
    EXPECT_EQ(count_recorded(message_type::challenge), 0);
    EXPECT_TRUE(count_recorded(message_type::grant) >= 5 && count_recorded(message_type::grant) <= 10);
}

TEST_F(native_protocol, subscription_expires_between_one_and_two_minutes_after_monitor_crash) {
    cluster.warm_up();
    cluster.kill_host(*cluster.monitor);
    cluster.run_for(60s);
    EXPECT_EQ(cluster.b->get_counters().subscription_count.get(), 1);
    cluster.run_for(60s);
    EXPECT_EQ(cluster.b->get_counters().subscription_count.get(), 0);
    replay_recording(1us);
    cluster.run_for(1s);
    EXPECT_EQ(cluster.b->get_counters().subscription_count.get(), 0) << "recorded requests start no stream";
}

TEST_F(native_protocol, state_becomes_left_when_two_goodbye_messages_are_lost) {
    cluster.warm_up();
    cluster.net.tap = [lost_count = 0](const sim::packet& packet) mutable {
        return !is_type(packet, message_type::goodbye) || ++lost_count > 2;
    };
    cluster.b->submit(command::begin_shutdown{});
    EXPECT_LT(
        cluster.run_until([&] { return cluster.b->local_node.get_shard(0).is_shutdown_complete(); }, 1s),
        20ms);
    cluster.kill_host(*cluster.b);
    cluster.run_for(200s);
    EXPECT_EQ(cluster.monitor->get_state("b"), left);
    EXPECT_EQ(cluster.monitor->events.size(), 1);
    cluster.start_b();
    EXPECT_LE(cluster.run_until_state(alive), 1s);
}

TEST_F(native_protocol, monitor_shutdown_ends_its_streams) {
    cluster.warm_up();
    cluster.monitor->submit(command::begin_shutdown{});
    cluster.run_for(20ms);
    recording.clear();
    cluster.run_for(1s);
    EXPECT_TRUE(recording.empty());
}

TEST_F(native_protocol, a_peer_that_restarts_with_its_clock_set_back_is_accepted) {
    cluster.warm_up();
    cluster.kill_host(*cluster.b);
    cluster.start_b(-900s);
    cluster.run_for(2s);
    EXPECT_EQ(cluster.monitor->get_state("b"), alive);
    EXPECT_EQ(cluster.monitor->events.back().reason, state_reason::restarted);
}

TEST_F(native_protocol, replayed_packets_do_not_keep_a_dead_peer_alive) {
    cluster.warm_up();
    cluster.kill_host(*cluster.b);
    replay_recording(1ms);
    EXPECT_LE(cluster.run_until_state(suspect), 40ms);

    cluster.kill_host(*cluster.monitor);
    cluster.start_monitor();
    replay_recording(1ms);
    cluster.run_for(3s);
    EXPECT_EQ(cluster.monitor->get_state("b"), suspect);
    EXPECT_EQ(cluster.monitor->read_peer("b").heartbeat_count, 0);
}

TEST_F(native_protocol, heartbeats_withheld_from_the_monitor_do_not_revive_a_dead_peer) {
    cluster.warm_up();
    cluster.net.get_path(cluster.b_address, cluster.monitor_address).is_cut = true;
    recording.clear();
    cluster.run_for(1s);
    cluster.kill_host(*cluster.b);
    cluster.run_for(100ms);
    cluster.monitor->events.clear();
    const std::vector<sim::packet> withheld_packets = recording;
    std::erase_if(recording,
                  [](const sim::packet& packet) { return !is_type(packet, message_type::heartbeat); });
    replay_recording(1ms);
    cluster.run_for(3s);
    recording = withheld_packets;  // including the grants, which have expired
    replay_recording(1ms);
    cluster.run_for(1s);
    EXPECT_TRUE(cluster.monitor->events.empty());
    EXPECT_GE(cluster.monitor->get_drop_count(drop_reason::held_back), 200);
}

TEST_F(native_protocol, replayed_packets_cause_no_transition_after_either_side_restarts) {
    cluster.warm_up();
    cluster.monitor->submit(command::begin_shutdown{});
    cluster.run_for(20ms);
    cluster.kill_host(*cluster.monitor);
    cluster.start_monitor();
    cluster.warm_up();
    replay_recording(10us);  // includes the previous monitor's requests and its cancellation
    cluster.run_for(1s);
    EXPECT_TRUE(cluster.monitor->events.empty());

    cluster.b->submit(command::begin_shutdown{});
    ASSERT_LT(cluster.run_until_state(left), 1ms);
    cluster.kill_host(*cluster.b);
    cluster.start_b();
    cluster.warm_up();
    replay_recording(10us);  // includes the previous incarnation's grants and its goodbye
    cluster.run_for(1s);
    EXPECT_TRUE(cluster.monitor->events.empty());
}

TEST_F(native_protocol, a_grant_with_the_token_of_an_idle_slot_is_dropped) {
    cluster.warm_up();
    ASSERT_EQ(find_peer(cluster.monitor->get_segment(), "b").value().slot, shm::slot_id{0});
    const auto grant_packet = std::ranges::find_if(
        recording, [](const sim::packet& packet) { return is_type(packet, message_type::grant); });
    ASSERT_NE(grant_packet, recording.end());
    const net::key_set keys{host_settings{}.key};
    native::response grant{};
    ASSERT_EQ(decode(grant_packet->payload, keys, grant), drop_reason::none);
    cluster.kill_host(*cluster.b);
    ASSERT_TRUE(cluster.monitor->remove_peer("b"));
    cluster.run_for(100ms);

    grant.id.token = {};
    net::tx_datagram datagram;
    encode(grant, keys, datagram);
    const std::uint64_t drop_count = cluster.monitor->get_drop_count(drop_reason::unknown_stream);
    cluster.net.inject({cluster.b_address,
                        cluster.monitor_address,
                        {datagram.data.data(), datagram.data.data() + datagram.size}});
    cluster.run_for(2s);
    EXPECT_EQ(cluster.monitor->get_drop_count(drop_reason::unknown_stream), drop_count + 1);
}

TEST_F(native_protocol, corrupted_and_truncated_messages_are_dropped) {
    cluster.warm_up();
    std::size_t forged_count = 0;
    const auto count_drops = [&] {
        std::uint64_t total = 0;
        for (const host* current_host : {cluster.monitor, cluster.b}) {
            for (const shm::counter& count : current_host->get_counters().drop_counts) total += count.get();
        }
        return total;
    };
    // The corrupted copies arrive before the original, so they cannot be dropped as replays of it.
    cluster.net.tap = [&](const sim::packet& original_packet) {
        if (original_packet.from != cluster.b_address && original_packet.to != cluster.b_address) return true;
        for (std::size_t bit = 0; bit < 8 * original_packet.payload.size(); ++bit, forged_count += 1) {
            sim::packet corrupted_packet = original_packet;
            corrupted_packet.payload[bit / 8] ^= 1 << bit % 8;
            cluster.net.inject(corrupted_packet);
        }
        for (std::size_t size = 0; size < original_packet.payload.size(); ++size, forged_count += 1) {
            cluster.net.inject({original_packet.from,
                                original_packet.to,
                                {original_packet.payload.data(), original_packet.payload.data() + size}});
        }
        return true;
    };
    cluster.kill_host(*cluster.b);
    cluster.start_b();
    ASSERT_LT(cluster.run_until_state(suspect), 1s);
    ASSERT_LT(cluster.run_until_state(alive), 1s);
    cluster.run_for(50ms);
    cluster.net.tap = nullptr;
    cluster.run_for(1ms);
    EXPECT_EQ(count_drops(), forged_count);
    EXPECT_EQ(cluster.monitor->get_state("b"), alive);
}

TEST_F(native_protocol, spoofed_source_address_receives_no_stream) {
    cluster.warm_up();
    const net::endpoint spoofed_address = make_address(9);
    std::size_t sent_bytes = 0;
    std::size_t reflected_bytes = 0;
    for (sim::packet request : recording) {
        if (!is_type(request, message_type::request)) continue;
        request.from = spoofed_address;
        sent_bytes += request.payload.size();
        cluster.net.inject(request);
    }
    cluster.net.tap = [&](const sim::packet& packet) {
        return reflected_bytes += packet.to == spoofed_address ? packet.payload.size() : 0, true;
    };
    cluster.run_for(1s);
    EXPECT_TRUE(reflected_bytes > 0 && reflected_bytes < sent_bytes);
}

TEST_F(native_protocol, a_peer_with_another_key_is_never_alive) {
    cluster.kill_host(*cluster.b);
    const host& wrong_key_host = cluster.start_host(
        {.address = cluster.b_address, .identities = cluster.make_identity_table("b"), .key = {2}});
    cluster.run_for(2s);
    EXPECT_EQ(cluster.monitor->get_state("b"), suspect);
    EXPECT_EQ(wrong_key_host.get_counters().sent_count.get(), 0);
    EXPECT_GE(wrong_key_host.get_drop_count(drop_reason::bad_mac), 3);
}

TEST_F(native_protocol, adapts_to_increased_path_delay) {
    cluster.warm_up();
    duration& delay = cluster.net.get_path(cluster.b_address, cluster.monitor_address).delay;
    for (; delay < 1500ms; delay += 1ms) cluster.run_for(10ms);
    EXPECT_EQ(cluster.monitor->count_transitions_to(suspect), 0) << "gradual increase";
    delay += 300ms;
    ASSERT_LT(cluster.run_until_state(suspect), 2s) << "step increase";
    EXPECT_LT(cluster.run_until_state(alive), 3s);
    cluster.monitor->events.clear();
    cluster.run_for(100s);
    EXPECT_EQ(cluster.monitor->count_transitions_to(suspect), 0);
}

TEST_F(native_protocol, node_with_full_subscription_table_is_not_suspected) {
    for (std::uint8_t host_index = 10; host_index < 14; ++host_index)
        cluster.start_host(
            {make_address(host_index), cluster.make_identity_table("r"), {{"b", cluster.b_address}}});
    cluster.monitor->freeze(10ms);
    cluster.run_for(10s);
    EXPECT_EQ(cluster.monitor->get_state("b"), unknown);
    EXPECT_TRUE(cluster.b->get_drop_count(drop_reason::no_room) > 0 &&
                cluster.b->get_drop_count(drop_reason::no_room) < 100);
}

TEST_F(native_protocol, reused_slot_has_a_new_generation) {
    cluster.warm_up();

    const std::uint32_t first_generation = cluster.monitor->read_peer("b").generation;
    EXPECT_THAT(get_error_message([&] {
                    cluster.monitor->set_peer(
                        {.name = "b", .address = cluster.b_address, .origin = shm::peer_origin::added});
                }),
                testing::HasSubstr("already"));
    ASSERT_TRUE(cluster.monitor->remove_peer("b"));
    cluster.run_for(2s);
    EXPECT_EQ(cluster.monitor->events.back().reason, state_reason::removed);
    ASSERT_TRUE(cluster.monitor->set_peer({"b", cluster.b_address, 20ms, "phi"}));
    EXPECT_LT(cluster.run_until_state(alive), 10ms);
    EXPECT_EQ(cluster.monitor->read_peer("b").generation, first_generation + 1);
    EXPECT_EQ(cluster.monitor->read_peer("b").announced_interval, 20ms);
}

TEST(send_schedule, spreads_peers_over_the_interval) {
    swarm_cluster cluster{{.swarm_size = 4000}};
    cluster.run_for(100ms);
    std::array<int, 10> packets_per_millisecond{};
    cluster.net.tap = [&](const sim::packet& packet) {
        packets_per_millisecond[static_cast<std::size_t>(cluster.net.now().time_since_epoch() / 1ms % 10)] +=
            packet.from == cluster.swarm_address;
        return true;
    };
    cluster.run_for(10ms);
    EXPECT_EQ(std::accumulate(packets_per_millisecond.begin(), packets_per_millisecond.end(), 0), 4000);
    EXPECT_LE(std::ranges::max(packets_per_millisecond), 450);
}

TEST(mass_failure, slow_reader_resynchronizes_after_ring_overrun) {
    constexpr std::size_t peer_count = 40'000;
    swarm_cluster cluster{{.swarm_size = peer_count, .interval = 1s}};
    client::follower slow_follower{cluster.monitor->get_segment(), client::follower::start_mode::from_now,
                                   cluster.net.now()};
    cluster.run_for(500ms);
    cluster.kill_host(*cluster.swarm);
    cluster.run_for(3600ms);
    ASSERT_EQ(cluster.monitor->count_peers(suspect), peer_count);

    client::event event;
    ASSERT_TRUE(slow_follower.poll_published(event) && event.is_lapped);
    std::map<peer_state, std::size_t> state_counts;
    while (slow_follower.poll_published(event) || slow_follower.poll_derived(cluster.net.now(), event))
        ++state_counts[event.to];
    EXPECT_EQ(state_counts, (std::map<peer_state, std::size_t>{{alive, 1}, {suspect, peer_count}}));
}

}  // namespace
}  // namespace systole::test
