#include "engine/detect/detector.hpp"

#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "tests/support/expect_error.hpp"

#include <rapidcheck/gtest.h>

namespace systole::detect {
namespace {

using testing::HasSubstr;

struct detector_fixture {
    detector_fixture(std::string_view text, duration interval) : detector_spec{text, interval} {}

    forecast feed_gap(duration gap, int repeat_count = 1, std::uint32_t steps = 1) {
        while (repeat_count-- > 0) last_forecast = instance.observe({gap, steps});
        return last_forecast;
    }

    forecast feed_jitter() {
        for (int pair_index = 0; pair_index < 10; ++pair_index) {
            feed_gap(detector_spec.get_interval() * 6 / 5);
            feed_gap(detector_spec.get_interval() * 4 / 5);
        }
        return last_forecast;
    }

    spec detector_spec;
    std::vector<std::uint32_t> window = std::vector<std::uint32_t>(detector_spec.window());
    detector instance{detector_spec, window};
    forecast last_forecast = instance.restart();
};

const std::string textbook_phi = "phi:min_stddev=0ms,pause=0ms,min_sample=0ms,max_sample=60s";

void expect_phi_table(const std::vector<int>& gaps, double sigma,
                      const std::array<double, 4>& expected_levels,
                      const std::array<double, 3>& expected_timeouts) {
    for (std::size_t column = 0; const int threshold : {1, 3, 8}) {
        detector_fixture peer{textbook_phi + ",threshold=" + std::to_string(threshold), 100ms};
        for (const int gap : gaps) peer.feed_gap(gap * 1ms);
        EXPECT_NEAR(peer.last_forecast.curve.scale / 1e6, sigma, sigma * 1e-5);
        EXPECT_NEAR(to_real(peer.last_forecast.suspect_after) / 1e6, expected_timeouts[column++], 1e-3);
        for (std::size_t index = 0; const duration silence : {120ms, 150ms, 200ms, 300ms}) {
            EXPECT_NEAR(peer.last_forecast.curve.level_at(silence) / expected_levels[index++], 1, 1e-5);
        }
    }
}

TEST(phi, matches_independently_computed_values) {
    expect_phi_table({100, 105, 95, 102, 98, 100, 110, 90, 103, 97}, 5.25357,
                     {4.15274, 21.0514, 80.3564, 316.686}, {106.733, 116.235, 129.483});
    expect_phi_table({100, 160, 40, 130, 70, 150, 50, 120, 80, 100}, 38.4708,
                     {0.520604, 1.01388, 2.33071, 6.99863}, {149.302, 218.884, 315.898});
    std::vector<int> gaps_with_outlier(19, 100);
    gaps_with_outlier.push_back(200);
    expect_phi_table(gaps_with_outlier, 21.7945, {0.609686, 1.71055, 5.18469, 18.7393},
                     {132.931, 172.350, 227.311});
}

TEST(phi, has_the_exact_tail_far_past_where_erfc_underflows) {
    for (const auto& [sigmas, level] :
         {std::pair{0, 0.301030}, {5, 6.54265}, {10, 23.1181}, {40, 349.437}, {1000, 217'150.6}}) {
        EXPECT_NEAR(sigmas_to_phi(sigmas) / level, 1, 3e-6);
    }
    EXPECT_NEAR(phi_to_sigmas(8), 5.612, 1e-3);
    for (int step = -3000; step < 6000; ++step) {
        ASSERT_LT(sigmas_to_phi(step / 100.0), sigmas_to_phi((step + 1) / 100.0));
    }
}

TEST(phi, a_thousand_samples_of_ten_seconds_do_not_overflow) {
    detector_fixture peer{textbook_phi + ",window=1000", 10s};
    EXPECT_NEAR(to_real(peer.feed_gap(10s, 2500).suspect_after), 1e10, 10);
}

RC_GTEST_PROP(phi, depends_only_on_the_samples_in_its_window, ()) {
    const auto gap = rc::gen::resize(100, rc::gen::inRange<std::int64_t>(0, 70'000'000'000));
    detector_fixture used_peer{textbook_phi + ",window=8", 1s};
    detector_fixture new_peer{textbook_phi + ",window=8", 1s};
    for (const auto old_gap : *rc::gen::container<std::vector<std::int64_t>>(gap))
        used_peer.feed_gap(duration{old_gap});
    for (const auto recent_gap : *rc::gen::container<std::vector<std::int64_t>>(8, gap)) {
        used_peer.feed_gap(duration{recent_gap});
        new_peer.feed_gap(duration{recent_gap});
    }
    RC_ASSERT(used_peer.last_forecast.suspect_after == new_peer.last_forecast.suspect_after);
}

TEST(phi, raises_its_threshold_after_a_false_suspicion) {
    detector_fixture peer{"phi:threshold=1,threshold_step=2", 100ms};
    peer.feed_gap(100ms, 200);
    const auto raised_forecast =
        peer.instance.observe({.gap = 1s, .steps = 1, .sampled = false, .mistaken = true});
    EXPECT_NEAR(raised_forecast.curve.level_at(raised_forecast.suspect_after), 3, 1e-4);
}

TEST(ewma, follows_tigerbeetles_table) {
    detector_fixture peer{"ewma:min_sample=100ms,max_sample=2s", 100ms};
    const auto get_average_ms = [&] { return peer.last_forecast.suspect_after / 3 / 1ms; };
    EXPECT_EQ(get_average_ms(), 2000);

    peer.feed_gap(200ms, 100);
    EXPECT_EQ(get_average_ms(), 200);
    EXPECT_TRUE(200ms < peer.last_forecast.late_after && peer.last_forecast.late_after < 400ms);
    EXPECT_TRUE(400ms < peer.last_forecast.suspect_after && peer.last_forecast.suspect_after < 650ms);

    peer.feed_gap(650ms + 1s);
    EXPECT_GT(peer.feed_gap(1s, 99).late_after, 1s);
    EXPECT_EQ(get_average_ms(), 999);

    peer.feed_gap(1s + 10ms);
    EXPECT_GT(peer.feed_gap(10ms, 99).late_after, 10ms);
    EXPECT_EQ(get_average_ms(), 100);

    peer.feed_gap(10ms + 10s);
    EXPECT_LT(peer.feed_gap(10s, 99).suspect_after, 10s);
    EXPECT_EQ(get_average_ms(), 1999);
}

TEST(default_detector, tolerates_two_losses_and_suspects_within_four_intervals) {
    std::mt19937 random{1};
    for (const duration interval : {duration{50us}, duration{10ms}, duration{10s}}) {
        detector_fixture peer{"default", interval};
        std::uniform_int_distribution<std::int64_t> delays{0, interval.count() / 8};
        duration delay{};
        for (int heartbeat_index = 0; heartbeat_index < 2000; ++heartbeat_index) {
            ASSERT_GT(peer.last_forecast.suspect_after, interval * 17 / 5);
            ASSERT_LE(peer.last_forecast.suspect_after, interval * 4);
            ASSERT_LT(peer.last_forecast.curve.level_at(interval * 9 / 8), 1);
            const duration previous_delay = std::exchange(delay, duration{delays(random)});
            peer.feed_gap(interval + delay - previous_delay);
        }
    }
}

TEST(default_detector, occasional_loss_does_not_extend_the_timeout) {
    detector_fixture peer{"default", 10ms};
    for (int burst_index = 0; burst_index < 10; ++burst_index) {
        EXPECT_LE(peer.feed_gap(30ms, 1, 3).suspect_after, 40ms);
        for (int heartbeat_index = 0; heartbeat_index < 50; ++heartbeat_index)
            ASSERT_LE(peer.feed_gap(10ms).suspect_after, 40ms);
    }
}

TEST(default_detector, extends_the_timeout_only_while_jitter_is_high) {
    detector_fixture peer{"default:threshold=3", 10ms};
    EXPECT_LT(peer.last_forecast.suspect_after, 20ms);
    EXPECT_GT(peer.feed_jitter().suspect_after, 80ms);
    EXPECT_LT(peer.feed_gap(10ms, 50).suspect_after, 20ms);
}

TEST(default_detector, jitter_does_not_extend_the_timeout_of_a_peer_without_stalls) {
    detector_fixture peer{"default:threshold=3", 10ms};
    peer.feed_gap(20ms, 100);
    peer.feed_gap(10ms, 100);
    EXPECT_LT(peer.feed_jitter().suspect_after, 30ms);
    peer.feed_gap(70ms, 5);
    peer.feed_gap(10ms, 100);
    EXPECT_GT(peer.feed_jitter().suspect_after, 80ms);
}

TEST(default_detector, jitter_decays_during_unsampled_gaps) {
    detector_fixture peer{"default:threshold=3", 10ms};
    EXPECT_GT(peer.feed_jitter().suspect_after, 80ms);
    for (int gap = 0; gap < 20; ++gap) peer.instance.observe({.gap = 10ms, .steps = 1, .sampled = false});
    EXPECT_LT(peer.feed_gap(10ms).suspect_after, 40ms);
}

TEST(default_detector, scales_the_timeout_with_the_announced_interval) {
    detector_fixture peer{"default", 100ms};
    EXPECT_NEAR(to_real(peer.instance.observe({.gap = 100ms, .steps = 1, .promise = 1s}).suspect_after),
                3.5e9, 1e3);
    EXPECT_NEAR(to_real(peer.instance.observe({.gap = 1s, .steps = 1, .promise = 10ms}).suspect_after), 3.5e7,
                10);
}

/// Generates a history for an interval of 10 ms: gaps from 0 to 2 s, with and without lost heartbeats.
std::vector<heartbeat_arrival> generate_arrivals() {
    const auto gap =
        rc::gen::mapcat(rc::gen::element(1'000, 15'000'000, 60'000'000, 2'000'000'000),
                        [](int max_gap_ns) { return rc::gen::resize(100, rc::gen::inRange(0, max_gap_ns)); });
    return *rc::gen::container<std::vector<heartbeat_arrival>>(rc::gen::apply(
        [](int gap_ns, std::uint32_t steps) { return heartbeat_arrival{duration{gap_ns}, steps}; }, gap,
        rc::gen::element(1U, 1U, 1U, 2U, 7U)));
}

RC_GTEST_PROP(default_detector, timeout_is_bounded_for_any_history, ()) {
    detector_fixture peer{"default", 10ms};
    for (const heartbeat_arrival& heartbeat : generate_arrivals()) {
        const duration timeout = peer.instance.observe(heartbeat).suspect_after;
        RC_ASSERT(timeout >= 34'999us && timeout <= 95'001us);
    }
}

RC_GTEST_PROP(every_detector, has_a_monotonic_level_that_equals_the_threshold_at_the_timeout, ()) {
    detector_fixture peer{*rc::gen::elementOf(all_detectors::names), 10ms};
    for (const heartbeat_arrival& heartbeat : generate_arrivals())
        peer.last_forecast = peer.instance.observe(heartbeat);
    RC_ASSERT(peer.last_forecast.late_after <= peer.last_forecast.suspect_after);
    RC_PRE(peer.last_forecast.suspect_after > 1ms);
    const auto [late_after, suspect_after, curve] =
        peer.last_forecast.respecting(*rc::gen::element(10ms, 1000ms));
    RC_ASSERT(std::abs(curve.level_at(suspect_after) - default_threshold) < 0.01);
    for (const double level : {0.5, 3.0, 12.0, 100.0}) {
        RC_ASSERT(std::abs(curve.level_at(curve.compute_silence(level)) / level - 1) < 0.01);
        RC_ASSERT(curve.compute_silence(level) < curve.compute_silence(level * 1.1));
    }
}

RC_GTEST_PROP(every_detector, ignores_previous_incarnations_and_unsampled_gaps, ()) {
    const auto name = *rc::gen::elementOf(all_detectors::names);
    detector_fixture used_peer{name, 10ms};
    detector_fixture new_peer{name, 10ms};
    for (heartbeat_arrival heartbeat : generate_arrivals()) {
        heartbeat.mistaken = true;
        used_peer.instance.observe(heartbeat);
    }
    RC_ASSERT(used_peer.instance.restart().suspect_after == new_peer.last_forecast.suspect_after);
    for (const heartbeat_arrival& heartbeat : generate_arrivals()) {
        used_peer.instance.observe({.gap = 5s, .steps = 9, .sampled = false});
        // An unsampled gap of any length decays the default detector's jitter.
        if (name == "default") new_peer.instance.observe({.gap = 1ms, .steps = 1, .sampled = false});
        RC_ASSERT(used_peer.instance.observe(heartbeat).suspect_after ==
                  new_peer.instance.observe(heartbeat).suspect_after);
    }
}

// Arrivals at 0, 110, 190 and, after one lost heartbeat, 420 ms. The offsets are 0, 10, -10 and 20 ms.
TEST(chen, matches_a_worked_example) {
    detector_fixture peer{"chen:window=3,margin=50ms", 100ms};
    EXPECT_EQ(peer.last_forecast.suspect_after, 150ms);
    EXPECT_EQ(peer.feed_gap(110ms).suspect_after, 5ms + 200ms + 50ms - 110ms);
    EXPECT_EQ(peer.feed_gap(80ms).suspect_after, 0ms + 300ms + 50ms - 190ms);
    EXPECT_NEAR(to_real(peer.feed_gap(230ms, 1, 2).suspect_after), 20e6 / 3 + to_real(500ms + 50ms - 420ms),
                1);
}

// The arrivals of the previous test. The errors are 10, -16 and 20.6 ms, so the delay is 1, -0.6 and 1.46 ms
// and the variation is 1, 2.5 and 4.31 ms.
TEST(bertier, matches_a_worked_example) {
    detector_fixture peer{"bertier:window=3", 100ms};
    EXPECT_NEAR(to_real(peer.feed_gap(110ms).suspect_after), 95e6 + 1e6 + 4 * 1e6, 2);
    EXPECT_NEAR(to_real(peer.feed_gap(80ms).suspect_after), 110e6 - 0.6e6 + 4 * 2.5e6, 2);
    EXPECT_NEAR(to_real(peer.feed_gap(230ms, 1, 2).suspect_after), 20e6 / 3 + 80e6 + 1.46e6 + 4 * 4.31e6, 2);
}

RC_GTEST_PROP(chen_and_bertier, follow_their_formulas_in_absolute_time, ()) {
    const auto window = *rc::gen::inRange<std::size_t>(1, 12);
    detector_fixture chen_peer{"chen:margin=25ms,window=" + std::to_string(window), 10ms};
    detector_fixture bertier_peer{"bertier:beta=2,phi=3,gamma=0.25,window=" + std::to_string(window), 10ms};
    std::deque<double> offsets{0};
    const auto compute_expected_arrival = [&](double sequence) {
        return std::reduce(offsets.begin(), offsets.end()) / static_cast<double>(offsets.size()) +
               1e7 * sequence;
    };
    double arrival_time = 0;
    double sequence = 0;
    double delay = 0;
    double variation = 0;
    for (const heartbeat_arrival& heartbeat : generate_arrivals()) {
        arrival_time += to_real(heartbeat.gap);
        sequence += heartbeat.steps;
        const double error = arrival_time - compute_expected_arrival(sequence) - delay;
        delay += error / 4;
        variation += (std::abs(error) - variation) / 4;
        offsets.push_back(arrival_time - 1e7 * sequence);
        if (offsets.size() > window) offsets.pop_front();
        const auto is_near = [&](const forecast& actual, double margin) {
            const double timeout =
                std::max(compute_expected_arrival(sequence + 1) + margin - arrival_time, 0.0);
            return std::abs(to_real(actual.suspect_after) - timeout) < 5'000;
        };
        RC_ASSERT(is_near(chen_peer.instance.observe(heartbeat), 25e6));
        RC_ASSERT(is_near(bertier_peer.instance.observe(heartbeat), 2 * delay + 3 * variation));
    }
}

TEST(exponential, suspects_at_threshold_times_ln_10_times_the_mean) {
    detector_fixture peer{"exponential:threshold=2,window=2", 100ms};
    for (const duration gap : {300ms, 90ms, 150ms}) peer.feed_gap(gap);
    EXPECT_NEAR(to_real(peer.last_forecast.suspect_after), 552'620'422, 1);
    EXPECT_NEAR(peer.last_forecast.curve.level_at(120ms), 0.434294, 1e-6);
}

TEST(increasing, timeout_grows_by_step_after_each_false_suspicion_unlike_fixed) {
    detector_fixture increasing_peer{"increasing:timeout=30ms,step=7ms", 10ms};
    detector_fixture fixed_peer{"fixed:timeout=30ms", 10ms};
    for (const int mistake_count : {1, 2, 3}) {
        const heartbeat_arrival overdue_arrival{.gap = 1s, .steps = 1, .mistaken = true};
        increasing_peer.instance.observe(overdue_arrival);
        EXPECT_EQ(increasing_peer.feed_gap(10ms).suspect_after, 30ms + mistake_count * 7ms);
        EXPECT_EQ(fixed_peer.instance.observe(overdue_arrival).suspect_after, 30ms);
    }
}

TEST(every_detector, timeout_stays_bounded_after_a_stall_and_its_backlog) {
    for (const char* name : {"default", "phi", "ewma", "fixed", "increasing"}) {
        detector_fixture peer{name, 100ms};
        peer.feed_gap(100ms, 300);
        peer.feed_gap(30s);
        peer.feed_gap(1us, 299);
        for (int heartbeat_index = 0; heartbeat_index < 300; ++heartbeat_index, peer.feed_gap(100ms)) {
            ASSERT_GT(peer.last_forecast.suspect_after, 100ms) << name;
            ASSERT_LE(peer.last_forecast.suspect_after, 1s) << name;
        }
    }
}

TEST(forecast, timeout_exceeds_the_announced_interval) {
    const auto adjusted_forecast = forecast::make_linear(15ms, 30ms).respecting(100ms);
    EXPECT_GT(adjusted_forecast.late_after, 100ms);
    EXPECT_GT(adjusted_forecast.suspect_after, adjusted_forecast.late_after);
    EXPECT_NEAR(adjusted_forecast.curve.level_at(adjusted_forecast.suspect_after), default_threshold, 1e-4);
}

TEST(spec, errors_name_the_key_and_the_fix) {
    const auto get_parse_error = [](const char* text) {
        return test::get_error_message([&] { return spec{text, 10ms}; });
    };
    EXPECT_THAT(get_parse_error("fi"), HasSubstr("use default, phi, ewma"));
    EXPECT_THAT(get_parse_error("phi:treshold=8"),
                HasSubstr("unknown key \"treshold\"; use threshold, window"));
    EXPECT_THAT(get_parse_error("phi:pause=5"), HasSubstr("pause: \"5\" has no unit"));
    EXPECT_THAT(get_parse_error("phi:window=0"), HasSubstr("from 1 to 65535"));
    EXPECT_THAT(get_parse_error("phi:threshold=nan"), HasSubstr("threshold"));
    EXPECT_THAT(get_parse_error("phi:window=5,window=6"), HasSubstr("twice"));
    EXPECT_THAT(get_parse_error("phi:window"), HasSubstr("key=value"));
    EXPECT_THAT(get_parse_error("fixed:timeout=0s"), HasSubstr("must be positive"));
    EXPECT_THAT(get_parse_error("ewma:min_sample=1s"), HasSubstr("at least min_sample"));
    EXPECT_THAT(get_parse_error("phi:pause=2h"), HasSubstr("pause: \"2h\" exceeds the maximum of 1h"));
}

}  // namespace
}  // namespace systole::detect
