#include "tests/tools/systole/trace/synthetic_trace.hpp"
#include "tools/systole/trace/report.hpp"

namespace systole::trace {
namespace {

using testing::AllOf;
using testing::Not;

/// A trace of ten minutes, with a gap of 60 ms every 10 s.
class tuning : public testing::Test {
protected:
    tune_result run_tune(duration max_detection_time, double max_mistake_rate) {
        request = {trace.get_source(), 10ms, {}, max_detection_time, max_mistake_rate};
        return tune_detectors(request);
    }

    trace_file trace{
        make_link_trace(60'000, [](int sequence) { return compute_stall_delay(sequence, 1000, 5); })};
    tune_request request;
};

TEST_F(tuning, prints_settings_that_meet_the_requirements) {
    const auto result = run_tune(80ms, 50);
    ASSERT_EQ(result.verdict, tune_verdict::met);
    EXPECT_THAT(format_text(request, result),
                testing::ContainsRegex(
                    "\n\\[defaults\\]\ninterval = \"10ms\"\ndetector = \"fixed:timeout=7[56][.0-9]*ms\"\n$"));
    EXPECT_EQ(replay_detector(trace, result.recommendations.front().trial_result.detector_spec)
                  .result_score.mistake_count,
              0);
}

TEST_F(tuning, suggests_the_nearest_feasible_requirements) {
    const auto result = run_tune(40ms, 50);
    ASSERT_EQ(result.verdict, tune_verdict::cannot_be_met);
    EXPECT_THAT(format_text(request, result),
                AllOf(HasSubstr("cannot be met"), Not(testing::ContainsRegex("\n[^#]"))));
    ASSERT_EQ(result.recommendations.size(), 2);
    EXPECT_NEAR(result.recommendations[0].mistakes_per_hour, 450, 60);
    EXPECT_NEAR(to_real(result.recommendations[1].max_detection_time), 63e6, 1e6);
    for (const recommendation& alternative : result.recommendations) {
        EXPECT_EQ(run_tune(alternative.max_detection_time, alternative.mistakes_per_hour).verdict,
                  tune_verdict::met);
    }
}

TEST_F(tuning, suggests_an_alternative_when_both_time_and_rate_are_infeasible) {
    const auto result = run_tune(5ms, 1);
    ASSERT_EQ(result.recommendations.size(), 1);
    const recommendation& alternative = result.recommendations.front();
    EXPECT_NEAR(alternative.mistakes_per_hour, 36, 1);
    EXPECT_EQ(run_tune(alternative.max_detection_time, alternative.mistakes_per_hour).verdict,
              tune_verdict::met);
}

TEST_F(tuning, reports_a_trace_too_short_for_the_requested_rate) {
    const auto result = run_tune(80ms, 1);
    EXPECT_EQ(result.verdict, tune_verdict::too_short);
    EXPECT_NEAR(result.required_hours, 6, 0.1);
    EXPECT_THAT(format_json(request, result), testing::StartsWith(R"({"verdict":"too_short")"));
}

TEST_F(tuning, accounts_for_stalls_in_the_second_half_of_the_trace) {
    trace = trace_file{make_link_trace(60'000, [](int sequence) {
        return sequence < 31'000 ? 0ms : compute_stall_delay(sequence, 500, 20);
    })};
    EXPECT_EQ(run_tune(80ms, 50).verdict, tune_verdict::cannot_be_met);
}

}  // namespace
}  // namespace systole::trace
