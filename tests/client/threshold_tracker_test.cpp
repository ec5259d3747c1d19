#include <fmt/core.h>
#include <gmock/gmock.h>

#include "client/attachment.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using enum peer_state;
using testing::ElementsAre;

constexpr std::array threshold_levels{12.0, 3.0, 8.0};

void start_tracker(swarm_cluster& simulation) {
    simulation.warm_up();
    simulation.monitor->thresholds.emplace(threshold_levels, simulation.monitor->get_segment(),
                                           simulation.net.now());
}

std::vector<std::string> format_crossings(const host& reader) {
    std::vector<std::string> result;
    result.reserve(reader.crossings.size());
    for (const logged_event& crossing : reader.crossings)
        result.push_back(
            fmt::format("{}{}{}", crossing.peer, crossing.is_recovery ? '-' : '+', crossing.threshold));
    return result;
}

TEST(thresholds, fire_in_order_when_the_level_reaches_them_and_recover_in_reverse) {
    for (const std::string_view detector : detect::all_detectors::names) {
        swarm_cluster simulation{{.interval = 100ms, .detector = std::string{detector}}};
        start_tracker(simulation);
        simulation.kill_host(*simulation.b);
        const client::reading last_reading = simulation.monitor->read_peer("b");
        simulation.run_for(5s);
        ASSERT_THAT(format_crossings(*simulation.monitor), ElementsAre("b+3", "b+8", "b+12")) << detector;
        for (const logged_event& crossing : simulation.monitor->crossings) {
            const duration expected_delay = std::max(last_reading.curve.compute_silence(crossing.threshold),
                                                     shm::to_duration(last_reading.late_after));
            EXPECT_GE(crossing.time - last_reading.last_rx_time, expected_delay - 100us) << detector;
            EXPECT_LE(crossing.time - last_reading.last_rx_time, expected_delay + 26ms)
                << detector;  // a sleeping shard publishes its clock every interval / 4
        }
        simulation.monitor->crossings.clear();
        simulation.start_b();
        simulation.run_for(2s);
        EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre("b-12", "b-8", "b-3")) << detector;
    }
}

TEST(thresholds, a_short_silence_crosses_only_the_lowest) {
    swarm_cluster simulation{{.interval = 100ms}};
    start_tracker(simulation);
    simulation.run_until(
        [&] { return simulation.monitor->read_peer("b").last_rx_time >= simulation.net.now() - 1ms; }, 1s);
    simulation.b->freeze(280ms);
    simulation.run_for(2s);
    EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre("b+3", "b-3"));
}

TEST(thresholds, goodbye_crosses_all_immediately) {
    swarm_cluster simulation{{}};
    start_tracker(simulation);
    simulation.b->submit(command::begin_shutdown{});
    simulation.run_for(1ms);
    EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre("b+3", "b+8", "b+12"));
}

TEST(thresholds, a_frozen_or_blind_engine_fires_none_even_for_a_peer_that_was_late) {
    for (const bool is_frozen : {true, false}) {
        swarm_cluster simulation{{.interval = 100ms}};
        start_tracker(simulation);
        simulation.b->freeze(30s);
        simulation.run_until_state(late);
        is_frozen ? simulation.monitor->freeze(20s) : void(simulation.monitor->port.is_link_up = false);
        simulation.run_for(20s);
        EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre());
        simulation.monitor->port.is_link_up = true;
        simulation.run_for(2s);
        EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre("b+3", "b+8", "b+12"));
    }
}

TEST(thresholds, none_fire_during_a_grace_period) {
    swarm_cluster simulation{{}};
    start_tracker(simulation);
    simulation.b->submit(command::begin_shutdown{3s});
    simulation.run_for(100ms);
    simulation.kill_host(*simulation.b);
    simulation.run_for(2800ms);
    EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre());
    simulation.run_for(450ms);
    EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre("b+3", "b+8", "b+12"));
}

TEST(thresholds, new_tracker_reports_already_crossed_thresholds) {
    swarm_cluster simulation{{}};
    simulation.warm_up();
    simulation.kill_host(*simulation.b);
    simulation.run_for(1s);
    simulation.monitor->thresholds.emplace(threshold_levels, simulation.monitor->get_segment(),
                                           simulation.net.now());
    simulation.run_for(1ms);
    EXPECT_THAT(format_crossings(*simulation.monitor), ElementsAre("b+3", "b+8", "b+12"));
}

TEST(thresholds, crossings_and_recoveries_are_paired_on_lossy_network) {
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
        swarm_cluster simulation{{.seed = seed}};
        start_tracker(simulation);
        sim::path& path = simulation.net.get_path(simulation.swarm_address, simulation.monitor_address);
        path = {.jitter = 20ms, .loss = 0.6};
        simulation.run_for(3s);
        path = {};
        simulation.run_for(2s);
        std::map<std::string, std::vector<double>> thresholds_by_peer;
        for (const logged_event& crossing : simulation.monitor->crossings) {
            std::vector<double>& stack = thresholds_by_peer[crossing.peer];
            ASSERT_TRUE(crossing.is_recovery ? !stack.empty() && stack.back() == crossing.threshold
                                             : stack.empty() || stack.back() < crossing.threshold);
            crossing.is_recovery ? stack.pop_back() : stack.push_back(crossing.threshold);
        }
        EXPECT_EQ(thresholds_by_peer.size(), 20);
        for (const auto& [peer, stack] : thresholds_by_peer) EXPECT_TRUE(stack.empty()) << peer;
    }
}

TEST(thresholds, must_be_positive_numbers) {
    const swarm_cluster simulation{{}};
    for (const double level : {0.0, -1.0, std::nan(""), HUGE_VAL})
        EXPECT_THROW(client::threshold_tracker({&level, 1}, simulation.monitor->get_segment(), {}),
                     client::client_error);
}

}  // namespace
}  // namespace systole::test
