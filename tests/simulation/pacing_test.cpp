#include "engine/detect/pacer.hpp"
#include "tests/support/service_cluster.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using enum peer_state;

TEST(pacer, tracks_work_rate_and_ramps_back_to_idle_interval) {
    const detect::spec detector_spec{"ewma:min_sample=50ms,max_sample=2s", 500ms};
    detect::detector receiver{detector_spec, {}};
    detect::forecast expected = receiver.restart();
    instant now{};
    instant last_rx_time = now;
    detect::pacer sender{{500ms, 100ms, {50ms, 2s}}, now};

    const auto send_heartbeat = [&] {
        const instant arrival_time = now + 100ms;
        ASSERT_LE(arrival_time - last_rx_time, expected.suspect_after);
        expected = receiver.observe({arrival_time - std::exchange(last_rx_time, arrival_time), 1});
    };
    const auto run_ticks = [&](bool has_work) {
        for (int tick = 0; tick < 1000; ++tick) {
            now += 10ms;
            if (sender.on_tick(now)) send_heartbeat();
            if (has_work && sender.on_work(now)) send_heartbeat();
        }
        EXPECT_EQ(receiver.get_if<detect::ewma>()->get_average() / 1ms, sender.get_average() / 1ms);
        return sender.get_average() / 1ms;
    };
    EXPECT_EQ(run_ticks(true), 95);
    EXPECT_EQ(run_ticks(false), 499);
}

TEST(pacer, meets_announced_interval_for_any_workload) {
    std::mt19937_64 random{5};
    instant now{};
    detect::pacer sender{{}, now};
    instant deadline = sender.get_next_heartbeat_time();
    for (int step = 0; step < 100'000; ++step) {
        now = std::min(now + static_cast<int>(random() % (step % 1000 < 500 ? 50 : 2000)) * 1ms,
                       sender.get_next_heartbeat_time());
        ASSERT_LE(now, deadline);
        if (sender.on_tick(now) || sender.on_work(now)) deadline = now + sender.promise();
    }
}

TEST(pacer, next_gap_stays_in_bounds_and_grows_at_most_10_percent) {
    std::mt19937_64 random{6};
    duration gap = 500ms;
    for (int step = 0; step < 100'000; ++step) {
        const auto work_count = static_cast<std::uint32_t>(step % 100 < 50 ? random() >> random() % 64 : 0);
        const duration next_gap = detect::pacer::compute_next_gap(gap, work_count, 100ms, 500ms);
        ASSERT_TRUE(next_gap >= 100ms && next_gap <= 500ms && next_gap <= gap * 11 / 10);
        gap = next_gap;
    }
    EXPECT_EQ(gap, 500ms);
}

TEST(paced_service, failure_is_detected_faster_when_busy) {
    const auto measure_detection_time = [](duration work_gap) {
        service_cluster simulation{{.interval = 500ms}};
        simulation.run_with_progress(20s, work_gap);
        simulation.kill_host(*simulation.b);
        return simulation.run_until_state(suspect);
    };
    EXPECT_GE(measure_detection_time(20s), 1250ms);
    EXPECT_LE(measure_detection_time(1ms), 352ms);
}

TEST(paced_service, is_not_suspected_during_ramp_to_idle_with_any_detector) {
    std::vector<std::string> detectors{"phi:pause=0ms,min_stddev=1us,min_sample=1ms", "ewma:min_sample=1ms",
                                       "fixed:timeout=150ms"};
    detectors.insert(detectors.end(), detect::all_detectors::names.begin(),
                     detect::all_detectors::names.end());
    for (const std::string& detector : detectors) {
        service_cluster simulation{{.interval = 500ms, .detector = detector}};
        simulation.net.get_path(simulation.b_address, simulation.monitor_address).jitter = 2ms;
        for (const duration work_gap : {1ms, 330ms, 70ms}) {
            simulation.run_with_progress(30s, work_gap);
            simulation.run_for(30s);
            EXPECT_EQ(simulation.monitor->read_peer("b/db").announced_interval, 500ms);
        }
        EXPECT_EQ(simulation.monitor->count_transitions_to(suspect), 0) << detector;
    }
}

TEST(paced_service, tolerates_two_lost_heartbeats_during_ramp) {
    for (int first_lost_index = 0; first_lost_index < 22; ++first_lost_index) {
        service_cluster simulation{{.interval = 500ms}};
        simulation.run_with_progress(10s, 1ms);
        int packet_count = 0;
        simulation.net.tap = [&](const sim::packet& packet) {
            if (!is_type(packet, native::message_type::heartbeat) ||
                native::read_token(packet.payload).get_slot() != 1)
                return true;
            const int packet_index = packet_count++;
            return packet_index != first_lost_index && packet_index != first_lost_index + 1;
        };
        simulation.run_for(15s);
        EXPECT_GT(packet_count, 24);
        EXPECT_EQ(simulation.monitor->count_transitions_to(suspect), 0) << first_lost_index;
    }
}

}  // namespace
}  // namespace systole::test
