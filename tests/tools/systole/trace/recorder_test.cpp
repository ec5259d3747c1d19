#include "tools/systole/trace/recorder.hpp"

#include "engine/shm/name_index.hpp"
#include "engine/shm/tap_request.hpp"
#include "tests/support/swarm_cluster.hpp"
#include "tests/tools/systole/trace/trace_file.hpp"
#include "tools/systole/trace/replay.hpp"

namespace systole::trace {
namespace {

/// A simulated monitor. A real file substitutes for its segment file, so tap requests use the production
/// code.
struct recorded_swarm : test::swarm_cluster {
    using swarm_cluster::swarm_cluster;

    os::descriptor request_tap(std::string_view peer) {
        os::descriptor reader{::open(segment_file.get_source().path.c_str(), O_RDONLY)};
        request_arrivals(reader, find_peer(monitor->get_segment(), peer)->slot, 1);
        process_tap_requests();
        return reader;
    }

    void process_tap_requests() { serve_tap_requests(engine_file, monitor->get_segment()); }
    [[nodiscard]] const shm::arrival_tap& get_tap() const { return monitor->get_segment().shards[0].tap; }

    trace_file segment_file{""};
    os::descriptor engine_file{::open(segment_file.get_source().path.c_str(), O_RDWR)};
};

class recording : public testing::TestWithParam<std::string_view> {};
INSTANTIATE_TEST_SUITE_P(each_detector, recording, testing::ValuesIn(detect::all_detectors::names));

TEST_P(recording, replay_reproduces_the_engine_verdicts) {
    const std::string detector{GetParam()};
    recorded_swarm fixture{{.swarm_size = 1, .detector = detector}};
    const auto tap_request = fixture.request_tap("b");
    recorder trace_recorder{fixture.monitor->get_segment(), {"b"}};
    fixture.net.get_path(fixture.b_address, fixture.monitor_address) = {
        .jitter = 3ms, .loss = 0.02, .duplication = 0.02};
    for (int round = 0; round < 120; ++round) {
        fixture.run_for(100ms + fixture.net.get_random()() % 900 * 1ms);
        const duration outage_duration =
            5ms + fixture.net.get_random()() % 150'000 * 1us * (round % 8 == 0 ? 3 : 1);
        (round % 4 == 1 ? fixture.monitor : fixture.b)->freeze(outage_duration);
        fixture.monitor->port.is_overflowing = round % 4 == 2;
        fixture.run_for(outage_duration / 3);
        fixture.monitor->port.is_overflowing = false;
        if (round != 60) continue;
        fixture.kill_host(*fixture.b);
        fixture.start_b();
    }
    fixture.run_for(1s);
    fixture.kill_host(*fixture.b);
    fixture.run_for(5s);

    // A suspicion is a mistake if the next heartbeat is from the same incarnation.
    std::vector<mistake> live_mistakes;
    std::optional<duration> suspect_time;
    for (const auto& event : fixture.monitor->events) {
        if (event.peer != "b") continue;
        const duration time = event.time.time_since_epoch();
        if (suspect_time && event.reason != state_reason::restarted)
            live_mistakes.push_back({*suspect_time, time});
        suspect_time = event.to == peer_state::suspect ? std::optional{time} : std::nullopt;
    }
    std::string csv{recorder::csv_header};
    trace_recorder.drain_arrivals(csv);
    const trace_file recorded_trace{csv};
    const auto replay_outcome =
        replay_trace(
            {.source = recorded_trace.get_source(), .detectors = {detector}, .should_list_mistakes = true})
            .detectors[0];

    EXPECT_GE(live_mistakes.size(), 3);
    ASSERT_EQ(replay_outcome.mistakes.size(), live_mistakes.size());
    for (std::size_t index = 0; index < live_mistakes.size(); ++index) {
        // A frozen engine processes a heartbeat later than its arrival time.
        EXPECT_GT(replay_outcome.mistakes[index].end_time, live_mistakes[index].start_time);
        EXPECT_LE(replay_outcome.mistakes[index].end_time, live_mistakes[index].end_time);
    }
    EXPECT_EQ(fixture.monitor->get_state("b"), peer_state::suspect) << "a crashed peer stays suspected";
    EXPECT_NEAR(to_real(replay_outcome.final_forecast.suspect_after) / to_real(fixture.get_timeout()), 1,
                1e-6);
    EXPECT_EQ(trace_recorder.get_recorded_count(), fixture.monitor->read_peer("b").heartbeat_count);
    EXPECT_THAT(csv, testing::AllOf(HasSubstr(",start\n"), HasSubstr(",blind\n"), HasSubstr(",offbeat\n")));
}

TEST(arrival_tap, records_only_requested_peers) {
    recorded_swarm fixture{{}};
    fixture.warm_up();
    EXPECT_EQ(fixture.get_tap().arrivals.get_head(), 0);
    auto first_request = fixture.request_tap("p-7");
    auto second_request = fixture.request_tap("p-2");
    fixture.run_for(1s);
    EXPECT_EQ(fixture.get_tap().arrivals.get_head(), 200);
    first_request = {};
    fixture.process_tap_requests();
    fixture.run_for(1s);
    EXPECT_EQ(fixture.get_tap().arrivals.get_head(), 300);
    second_request = {};
    fixture.process_tap_requests();
    EXPECT_FALSE(fixture.get_tap().is_enabled.get());
}

TEST(arrival_tap, recorder_overrun_is_reported_and_causes_no_false_suspicion) {
    recorded_swarm fixture{{.swarm_size = 0}};
    fixture.warm_up();
    const auto tap_request = fixture.request_tap("b");
    recorder trace_recorder{fixture.monitor->get_segment(), {}};
    std::string csv{recorder::csv_header};
    for (const duration drain_interval : {1s, 200s, 1s}) {
        fixture.run_for(drain_interval);
        trace_recorder.drain_arrivals(csv);
    }
    EXPECT_EQ(trace_recorder.get_recorded_count(), 200);
    EXPECT_EQ(trace_recorder.get_missed_count(), 20'000);
    const trace_file recorded_trace{csv};
    const auto result = replay_trace({.source = recorded_trace.get_source(), .detectors = {"default"}});
    EXPECT_EQ(result.summary.missed_count, 1);
    EXPECT_EQ(result.detectors[0].result_score.mistake_count, 0);
}

}  // namespace
}  // namespace systole::trace
