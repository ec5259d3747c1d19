#include <fstream>
#include <random>
#include <sstream>

#include "tests/support/expect_error.hpp"
#include "tests/tools/systole/trace/synthetic_trace.hpp"
#include "tools/systole/trace/report.hpp"

namespace systole::trace {
namespace {

using testing::AllOf;

std::string read_text_file(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream{path}.rdbuf();
    return text.str();
}

TEST(replay, computes_the_metrics_of_a_worked_example) {
    const trace_file trace{"send_ms,arrival_ms\n0,1\n10,11\n60,61\n90,91\n160,161\n200,201\n"};
    const replay_request request{.source = trace.get_source(),
                                 .interval = 10ms,
                                 .detectors = {"fixed:timeout=40ms"},
                                 .silence = 20ms,
                                 .should_list_mistakes = true};
    const auto result = replay_trace(request);
    EXPECT_EQ(
        format_json(request, result),
        R"({"detector":"fixed:timeout=40ms","interval_ns":10000000,"heartbeats":6,"ignored":0,"lost":0,)"
        R"("missed":0,"final_timeout_ns":40000000,"mistakes":2,"mean_timeout_ns":40000000,)"
        R"("longest_timeout_ns":40000000,"detection_time_ns":41000000,"mistakes_per_hour":36000.0,)"
        R"("mistake_duration_ns":20000000,"mistake_recurrence_ns":100000000,"query_accuracy":0.8,)"
        R"("scored_ns":200000000,"level":4.0,"suspicions":[{"from_ns":51000000,"until_ns":61000000},)"
        R"({"from_ns":131000000,"until_ns":161000000}]})"
        "\n");
    EXPECT_THAT(format_text(request, result),
                testing::ContainsRegex("40ms +40ms +41ms +2 +36000 +20ms +100ms +0.800000"));
    EXPECT_EQ(replay_detector(trace, "fixed:timeout=40ms", {.warmup_count = 1}).result_score.mistake_count,
              2);
    EXPECT_EQ(replay_detector(trace, "fixed:timeout=40ms", {.warmup_count = 2}).result_score.mistake_count,
              1);
    EXPECT_THAT(test::get_error_message([&] { replay_detector(trace, "fixed", {.warmup_count = 5}); }),
                HasSubstr("no gap is left"));
}

TEST(replay, applies_the_announced_interval_only_if_the_trace_has_one) {
    const std::string detector = "fixed:timeout=5ms";
    EXPECT_EQ(replay_detector(trace_file{"arrival_ms\n0\n10\n"}, detector).result_score.mistake_count, 1);
    EXPECT_EQ(replay_detector(trace_file{"arrival_ms,interval_ms\n0,10\n10,10\n"}, detector)
                  .result_score.mistake_count,
              0);
}

TEST(replay, fits_the_main_parameter_of_every_detector_to_a_mean_timeout) {
    std::mt19937 random{1};
    const trace_file trace{make_link_trace(500, [&](int) { return duration{random() % 3'000'000}; })};
    for (const auto name : detect::all_detectors::names) {
        for (const duration target_timeout : {20ms, 50ms}) {
            const auto fitted_detector =
                replay_detector(trace, std::string{name}, {.mean_timeout = target_timeout});
            EXPECT_NEAR(to_real(fitted_detector.result_score.get_mean_timeout()) / to_real(target_timeout), 1,
                        0.01)
                << name;
            EXPECT_EQ(replay_detector(trace, fitted_detector.detector_spec).result_score.get_mean_timeout(),
                      fitted_detector.result_score.get_mean_timeout());
        }
    }
    EXPECT_THAT(replay_detector(trace, "chen: window=7, margin=1s", {.mean_timeout = 30ms}).detector_spec,
                testing::MatchesRegex("chen:margin=(19|20)[.0-9]*ms,window=7"));
    EXPECT_THAT(test::get_error_message([&] { replay_detector(trace, "chen", {.mean_timeout = 1ms}); }),
                HasSubstr("cannot reach a mean timeout of 1ms"));
}

TEST(replay, writes_both_plots_and_never_overwrites_the_trace) {
    const trace_file trace{
        make_link_trace(500, [](int sequence) { return compute_stall_delay(sequence, 100, 5); })};
    const trace_file tradeoff{""};
    const trace_file levels{""};
    replay_detector(
        trace, "phi:min_stddev=2ms",
        {.tradeoff_plot_path = tradeoff.get_source().path, .level_plot_path = levels.get_source().path});
    for (const auto& [plot_file, axis] : {std::pair{&tradeoff, "mistakes per hour"}, {&levels, "level"}}) {
        EXPECT_THAT(read_text_file(plot_file->get_source().path),
                    AllOf(HasSubstr("</svg>"), HasSubstr(axis), HasSubstr("phi:min_stddev=2ms")));
    }
    EXPECT_THAT(test::get_error_message(
                    [&] { replay_detector(trace, "phi", {.level_plot_path = trace.get_source().path}); }),
                HasSubstr("would overwrite the trace"));
}

TEST(simulation, every_detector_permanently_suspects_a_crashed_peer) {
    for (unsigned seed = 0; seed < 10; ++seed) {
        std::mt19937 random{seed};
        std::lognormal_distribution delay{14.0, 1.5};
        const auto heartbeat_count = static_cast<int>(seed == 0 ? 1 : 1 + random() % 1000);
        const trace_file trace{
            make_link_trace(heartbeat_count, [&](int) { return from_real(delay(random)); })};
        for (const auto& [name, detector_score, last_forecast, mistakes] :
             replay_trace({trace.get_source(), 10ms}).detectors) {
            EXPECT_LT(last_forecast.suspect_after, 1s) << name;
            for (duration silence = last_forecast.suspect_after + 1us; silence < 24h * 365; silence *= 2) {
                ASSERT_GT(last_forecast.curve.level_at(silence), detect::default_threshold) << name;
            }
        }
    }
}

TEST(simulation, false_suspicions_stop_once_delays_have_an_unknown_bound) {
    for (unsigned seed = 0; seed < 5; ++seed) {
        std::mt19937 random{seed};
        std::lognormal_distribution unbounded_delay{14.0, 1.5};
        const auto bound = static_cast<int>(4 + random() % 4);
        // The stall period exceeds the detectors' window sizes.
        const trace_file trace{make_link_trace(40'000, [&](int sequence) {
            return sequence < 1000 ? from_real(unbounded_delay(random))
                                   : compute_stall_delay(sequence, 250, bound);
        })};
        const auto count_mistakes_after_warmup = [&](const char* detector) {
            return replay_detector(trace, detector, {.warmup_count = 25'000}).result_score.mistake_count;
        };
        EXPECT_EQ(count_mistakes_after_warmup("increasing:timeout=15ms,step=1ms"), 0);
        EXPECT_EQ(count_mistakes_after_warmup("phi:threshold_step=10"), 0);
        EXPECT_GT(count_mistakes_after_warmup("increasing:timeout=15ms,step=0ms"), 50);
        EXPECT_GT(count_mistakes_after_warmup("phi"), 50);
    }
}

/// Delay traces of a 5G network. They are outside this repository, so the tests are skipped without them.
class real_traces : public testing::Test {
protected:
    void SetUp() override {
        if (read_text_file(input_directory + "expected.csv").empty())
            GTEST_SKIP() << input_directory << " is absent";
    }

    /// Drops about `loss_ratio` of the rows, in bursts with a mean length of 2.5.
    static std::string apply_loss(const std::string& text, double loss_ratio) {
        std::mt19937 random{1};
        std::istringstream rows{text};
        std::string output;
        bool is_dropping = false;
        for (std::string row; std::getline(rows, row);) {
            if (!is_dropping) output += row + '\n';
            is_dropping = static_cast<double>(random()) < 0x1p32 * (is_dropping ? 0.6 : 0.4 * loss_ratio);
        }
        return output;
    }

    const std::string input_directory = "../shared/traces/";
};

TEST_F(real_traces, match_independently_computed_results) {
    std::istringstream rows{read_text_file(input_directory + "expected.csv")};
    int checked_count = 0;
    std::string row;
    for (std::getline(rows, row); std::getline(rows, row); ++checked_count) {
        std::erase(row, '"');
        const auto name_end = row.find(',');
        const auto mean_start = row.rfind(',');
        const auto detector_end = row.rfind(',', mean_start - 1);
        const score detector_score =
            replay_detector(trace_file{read_text_file(input_directory + row.substr(0, name_end))},
                            row.substr(name_end + 1, detector_end - name_end - 1),
                            {.interval = 55ms, .warmup_count = 200})
                .result_score;
        EXPECT_EQ(detector_score.mistake_count, std::stoul(row.substr(detector_end + 1))) << row;
        EXPECT_NEAR(to_real(detector_score.get_mean_timeout()) / std::stod(row.substr(mean_start + 1)), 1,
                    1e-4)
            << row;
    }
    EXPECT_EQ(checked_count, 24);
}

TEST_F(real_traces, default_makes_fewer_mistakes_than_phi_and_fixed_at_equal_mean_timeout) {
    for (const double loss : {0.0, 0.004}) {
        std::map<std::string, std::uint64_t> mistake_counts;
        for (const char* name :
             {"arterial", "changing-signal", "rural-moving-1", "rural-moving-2", "rural-outages", "urban"}) {
            const trace_file trace{apply_loss(read_text_file(input_directory + name + ".csv"), loss)};
            for (const char* detector : {"default", "fixed", "phi:pause=0s"}) {
                for (const int interval_count : {2, 3, 5}) {
                    mistake_counts[detector] +=
                        replay_detector(
                            trace, detector,
                            {.interval = 55ms, .warmup_count = 200, .mean_timeout = interval_count * 55ms})
                            .result_score.mistake_count;
                }
            }
        }
        for (const auto& [detector, mistakes] : mistake_counts)
            fmt::print("loss {}: {} {}\n", loss, detector, mistakes);
        EXPECT_LT(mistake_counts["default"], mistake_counts["fixed"] * 3 / 4);
        EXPECT_LT(mistake_counts["default"], mistake_counts["phi:pause=0s"]);
    }
}

}  // namespace
}  // namespace systole::trace
