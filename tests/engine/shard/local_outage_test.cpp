// Local outages that cause false suspicions in other failure detectors, for each detector, with and without
// RX timestamps.
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using enum peer_state;

class local_outage : public testing::TestWithParam<std::tuple<bool, const char*>> {
protected:
    void SetUp() override { cluster.warm_up(); }

    static constexpr duration interval = 10ms;
    swarm_cluster cluster{{.detector = std::get<1>(GetParam()),
                           .port = {.queue_depth = 512, .has_timestamps = std::get<0>(GetParam())}}};
};

INSTANTIATE_TEST_SUITE_P(each_driver_and_detector, local_outage,
                         testing::Combine(testing::Bool(), testing::Values("default", "phi", "ewma")));

TEST_P(local_outage, a_crash_is_late_then_suspect_within_four_intervals) {
    cluster.kill_host(*cluster.b);
    EXPECT_LE(cluster.run_until_state(suspect), 4 * interval);
    ASSERT_EQ(cluster.monitor->events.size(), 2);
    EXPECT_EQ(cluster.monitor->events[0].to, late);
    EXPECT_EQ(cluster.monitor->events[1].reason, state_reason::timeout);
    EXPECT_GE(cluster.monitor->read_peer("b").get_level(), 7.999);
}

TEST_P(local_outage, stalled_monitor_suspects_only_the_peer_that_crashed_during_the_stall) {
    const duration timeout = cluster.get_timeout();
    cluster.monitor->freeze(20 * timeout);
    cluster.run_for(timeout);
    cluster.kill_host(*cluster.b);
    cluster.run_for(19 * timeout - 1us);
    EXPECT_EQ(cluster.monitor->count_peers(unknown), 21);
    EXPECT_LT(cluster.monitor->read_peer("b").get_level(), 1.5)
        << "the level must not rise while the engine is stalled";

    bool was_alive = false;
    const duration elapsed_time = cluster.run_until(
        [&] {
            was_alive |= cluster.monitor->get_state("b") == alive;
            return cluster.monitor->get_state("b") == suspect;
        },
        1s);
    EXPECT_LE(elapsed_time, timeout + interval);
    EXPECT_FALSE(was_alive) << "queued heartbeats must not make the crashed peer alive";
    cluster.run_for(1s);
    EXPECT_EQ(cluster.count_swarm_suspicions(), 0);
    EXPECT_EQ(cluster.monitor->count_peers(alive), 20);
    EXPECT_EQ(cluster.monitor->count_transitions_to(alive), 20)
        << "the follower's final states must match the table";
    EXPECT_EQ(cluster.monitor->get_counters().outage_count.get(), 1);
    EXPECT_NEAR(to_real(cluster.get_timeout()), to_real(timeout), 1e5) << "the stall must not be sampled";
}

TEST(sleep_planning, high_packet_rate_uses_coalescing_sleep_of_at_most_1ms) {
    for (const std::size_t peer_count : {20, 2000}) {
        swarm_cluster cluster{{.swarm_size = peer_count, .interval = 100ms}};
        cluster.run_for(1s);
        const auto [wake_time, is_coalescing] =
            cluster.monitor->local_node.get_shard(0).plan_sleep(cluster.net.now(), true);
        EXPECT_EQ(is_coalescing, peer_count == 2000);
        if (is_coalescing) {
            EXPECT_LE(wake_time - cluster.net.now(), 1ms);
        }
    }
}

TEST_P(local_outage, rx_overflow_counts_as_local_loss) {
    cluster.monitor->port.is_overflowing = true;
    cluster.run_for(1s);
    EXPECT_EQ(cluster.monitor->count_peers(unknown), 21);
    cluster.monitor->port.is_overflowing = false;
    cluster.run_for(1s);
    EXPECT_GE(cluster.monitor->get_counters().lost_count.get(), 2000);
    EXPECT_EQ(cluster.monitor->count_transitions_to(suspect), 0);
    EXPECT_EQ(cluster.monitor->count_peers(alive), 21);
}

TEST_P(local_outage, link_down_neither_raises_nor_clears_suspicion) {
    cluster.kill_host(*cluster.b);
    cluster.run_until_state(suspect);
    cluster.monitor->port.is_link_up = false;
    cluster.run_for(5s);
    EXPECT_EQ(cluster.monitor->get_state("b"), suspect);
    EXPECT_EQ(cluster.monitor->count_peers(unknown), 20);
    EXPECT_EQ(cluster.monitor->count_transitions_to(unknown), 20);
    cluster.monitor->port.is_link_up = true;
    cluster.run_for(1s);
    EXPECT_EQ(cluster.count_swarm_suspicions(), 0);
    EXPECT_EQ(cluster.monitor->count_peers(alive), 20);
}

TEST_P(local_outage, partial_link_failure_suppresses_suspicion_only_for_peers_on_that_link) {
    for (const duration outage_duration : {2 * interval, 3 * interval, 4 * interval, 500 * interval}) {
        cluster.monitor->port.unreachable_host = cluster.swarm_address;
        cluster.run_for(outage_duration);
        EXPECT_EQ(cluster.monitor->count_peers(alive), 1);
        cluster.monitor->port.unreachable_host.reset();
        cluster.run_for(2s);
        EXPECT_EQ(cluster.monitor->count_peers(alive), 21);
    }
    // The kernel may report the link down only after the peers are late and their probes have been lost.
    cluster.net.get_path(cluster.swarm_address, cluster.monitor_address).is_cut = true;
    cluster.run_until([&] { return cluster.monitor->count_peers(late) == 20; }, 1s);
    cluster.monitor->port.unreachable_host = cluster.swarm_address;
    cluster.kill_host(*cluster.b);
    EXPECT_LE(cluster.run_until_state(suspect), 4 * interval);
    cluster.kill_host(*cluster.swarm);
    cluster.run_for(5s);
    EXPECT_EQ(cluster.count_swarm_suspicions(), 0);
    cluster.monitor->port.unreachable_host.reset();
    cluster.run_for(3s);
    EXPECT_EQ(cluster.monitor->count_peers(suspect), 21);
}

TEST_P(local_outage, stalling_in_every_interval_does_not_hide_a_crash) {
    cluster.kill_host(*cluster.b);
    for (int round = 0; round < 40; ++round) {
        cluster.monitor->freeze(interval * 7 / 10);
        cluster.run_for(interval);
    }
    EXPECT_EQ(cluster.monitor->get_state("b"), suspect);
    EXPECT_EQ(cluster.count_swarm_suspicions(), 0);
}

TEST_P(local_outage, overflowing_in_every_interval_does_not_hide_a_crash) {
    cluster.kill_host(*cluster.b);
    // Overflow for the fifth of each interval in which the swarm's heartbeats arrive.
    cluster.run_until(
        [&, initial_heartbeat_count = cluster.monitor->read_peer("p-0").heartbeat_count] {
            return cluster.monitor->read_peer("p-0").heartbeat_count > initial_heartbeat_count;
        },
        1s);
    cluster.run_for(interval * 9 / 10);
    for (int round = 0; round < 60; ++round) {
        for (const bool is_overflowing : {true, false}) {
            cluster.monitor->port.is_overflowing = is_overflowing;
            cluster.run_for(is_overflowing ? interval / 5 : interval * 4 / 5);
        }
    }
    EXPECT_EQ(cluster.monitor->get_state("b"), suspect);
    EXPECT_EQ(cluster.count_swarm_suspicions(), 0);
}

TEST_P(local_outage, subscription_expiry_during_monitor_stall_causes_no_suspicion) {
    cluster.monitor->freeze(3min);
    cluster.kill_host(*cluster.b);
    cluster.run_for(3min + 2s);
    EXPECT_EQ(cluster.count_swarm_suspicions(), 0);
    EXPECT_EQ(cluster.monitor->count_peers(alive), 20);
    EXPECT_EQ(cluster.monitor->get_state("b"), suspect);
}

TEST_P(local_outage, monitor_restart_causes_no_suspicion) {
    for (int restart = 0; restart < 5; ++restart) {
        cluster.kill_host(*cluster.monitor);
        cluster.start_monitor();
        cluster.run_for(500ms);
        EXPECT_EQ(cluster.monitor->events.size(), 21);
        EXPECT_EQ(cluster.monitor->count_peers(alive), 21);
    }
    EXPECT_EQ(cluster.b->get_counters().subscription_count.get(), 1)
        << "each run takes over its predecessor's stream";
}

TEST_P(local_outage, duplicates_do_not_change_timeouts) {
    const duration timeout = cluster.get_timeout();
    cluster.net.get_path(cluster.b_address, cluster.monitor_address).duplication = 1;
    cluster.run_for(2s);
    EXPECT_NEAR(to_real(cluster.get_timeout()), to_real(timeout), 1e4);
    EXPECT_NEAR(static_cast<double>(cluster.monitor->get_drop_count(drop_reason::replayed)), 200, 1);
}

TEST_P(local_outage, long_stall_and_backlog_do_not_skew_the_detector) {
    std::vector<sim::packet> delayed_packets;
    cluster.net.tap = [&](const sim::packet& packet) {
        if (packet.from == cluster.b_address) delayed_packets.push_back(packet);
        return packet.from != cluster.b_address;
    };
    cluster.run_for(30s);
    cluster.net.tap = nullptr;
    for (std::size_t index = 0; index < delayed_packets.size(); ++index)
        cluster.net.inject(delayed_packets[index], index * 1us);
    EXPECT_LT(cluster.run_until_state(alive), interval);
    cluster.monitor->events.clear();
    cluster.run_for(5 * interval);
    EXPECT_EQ(cluster.monitor->count_transitions_to(suspect), 0);
    cluster.kill_host(*cluster.b);
    EXPECT_LE(cluster.run_until_state(suspect), 10 * interval);
}

TEST_P(local_outage, future_timestamp_yields_zero_silence) {
    cluster.monitor->port.timestamp_error = 20us;
    cluster.run_until(
        [&, initial_heartbeat_count = cluster.monitor->read_peer("b").heartbeat_count] {
            return cluster.monitor->read_peer("b").heartbeat_count > initial_heartbeat_count;
        },
        1s);
    EXPECT_EQ(cluster.monitor->read_peer("b").silence, 0ns);
    cluster.run_for(1s);
    EXPECT_TRUE(cluster.monitor->events.empty());
}

TEST(default_settings, survive_two_lost_heartbeats_but_not_three) {
    for (const int lost_count : {1, 2, 3}) {
        swarm_cluster cluster{{}};
        cluster.warm_up();
        cluster.net.tap = [&, remaining_count = lost_count](const sim::packet& packet) mutable {
            return packet.from != cluster.b_address || remaining_count-- <= 0;
        };
        cluster.run_for(1s);
        EXPECT_EQ(cluster.monitor->count_transitions_to(suspect), lost_count == 3 ? 1 : 0) << lost_count;
    }
}

TEST(default_settings, stalls_under_a_quarter_interval_add_no_unobserved_time) {
    swarm_cluster cluster{{}};
    cluster.warm_up();
    for (int round = 0; round < 100; ++round) {
        cluster.monitor->freeze(2ms);
        cluster.run_for(7ms);
    }
    EXPECT_EQ(cluster.monitor->get_segment().shards[0].progress.unobserved_time.get(), 0ns);
}

// Each seed gives a different schedule of delays, duplicates, stalls and overflows around one crash.
TEST(random_monitor_outages, only_the_crashed_peer_is_suspected) {
    for (std::uint64_t seed = 1; seed <= 60; ++seed) {
        SCOPED_TRACE(seed);
        swarm_cluster cluster{{.seed = seed, .port = {.queue_depth = 100, .has_timestamps = seed % 2 == 0}}};
        cluster.net.default_path = {.jitter = 2ms, .duplication = 0.1};
        cluster.warm_up();
        const auto random_duration = [&](duration max_duration) {
            return duration{cluster.net.get_random()() % static_cast<std::uint64_t>(max_duration.count())};
        };
        for (int round = 0; round < 30; ++round) {
            if (round == 15) cluster.kill_host(*cluster.b);
            const duration outage_duration = random_duration(round % 3 == 0 ? 600ms : 30ms);
            switch (cluster.net.get_random()() % 3) {
                case 0: cluster.monitor->freeze(outage_duration); break;
                case 1: cluster.monitor->port.is_overflowing = true; break;
                default: cluster.monitor->port.is_link_up = false;
            }
            cluster.run_for(outage_duration);
            cluster.monitor->port.is_overflowing = false;
            cluster.monitor->port.is_link_up = true;
            cluster.run_for(12ms + random_duration(40ms));
        }
        cluster.run_for(1s);
        ASSERT_EQ(cluster.count_swarm_suspicions(), 0);
        ASSERT_EQ(cluster.monitor->get_state("b"), suspect);

        std::map<std::string, peer_state> state_mirror;
        for (const logged_event& event : cluster.monitor->events) {
            ASSERT_EQ(std::exchange(state_mirror.try_emplace(event.peer, alive).first->second, event.to),
                      event.from);
        }
        for (const auto& [peer, state] : state_mirror) ASSERT_EQ(state, cluster.monitor->get_state(peer));
    }
}

}  // namespace
}  // namespace systole::test
