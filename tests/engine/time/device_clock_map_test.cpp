#include "engine/time/device_clock_map.hpp"

#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "tests/support/fake_nic_clock.hpp"

namespace systole::test {
namespace {

constexpr instant clock_start{1000s};

struct mapping_errors {
    duration max_gap_error{};  ///< excluding intervals near a clock step
    duration max_offset_error{};
    std::size_t unmapped_count = 0;  ///< after the first two seconds
};

/// Feeds the map one packet per millisecond, read up to 200 us late, and measures the errors of 10 ms
/// intervals.
mapping_errors measure_mapping_errors(const fake_nic_clock& clock, std::uint64_t seed,
                                      bool can_read_clock = false, duration settling_time = 10ms) {
    std::mt19937_64 random{seed};
    device_clock_map map;
    mapping_errors errors;
    std::array<std::optional<duration>, 10> offsets;
    for (std::size_t packet = 0; packet < 20'000; ++packet) {
        const instant true_time = clock_start + packet * 1ms + duration{random() % 100'000};
        const device_clock_map::window bounds{true_time - duration{random() % 200'000},
                                              true_time + duration{random() % 200'000}};
        if (!can_read_clock) map.add_sample(clock.get_ticks(true_time), bounds);
        if (can_read_clock && packet % 10 == 0)
            map.add_sample(clock.get_ticks(bounds.latest_time),
                           {bounds.latest_time - 400ns, bounds.latest_time + 400ns});
        const auto mapped_time = map.to_instant(clock.get_ticks(true_time), bounds);
        const auto offset = mapped_time
                                ? std::optional{std::min(*mapped_time, bounds.latest_time) - true_time}
                                : std::nullopt;
        const auto previous_offset = std::exchange(offsets[packet % offsets.size()], offset);
        errors.unmapped_count += !offset && packet > 2000;
        if (!offset || !previous_offset) continue;
        errors.max_offset_error = std::max(errors.max_offset_error, std::chrono::abs(*offset));
        if (true_time < clock.step_time || true_time > clock.step_time + settling_time + 11ms)
            errors.max_gap_error =
                std::max(errors.max_gap_error, std::chrono::abs(*offset - *previous_offset));
    }
    return errors;
}

TEST(device_clock_map, keeps_gaps_within_a_microsecond_through_drift_steps_and_wraps) {
    const instant step_time = clock_start + 7s;
    for (const fake_nic_clock& clock : {
             fake_nic_clock{clock_start},
             fake_nic_clock{
                 .start_time = clock_start, .ticks_per_ns = 1, .initial_ticks = 1'800'000'000'000'000'000},
             fake_nic_clock{
                 .start_time = clock_start, .ticks_per_ns = 1, .initial_ticks = 0, .mask = 0xffff'ffff},
             fake_nic_clock{.start_time = clock_start, .initial_ticks = ~0ULL - 1'000'000'000},
             fake_nic_clock{.start_time = clock_start, .step_time = step_time, .step = 37s},
             fake_nic_clock{.start_time = clock_start, .step_time = step_time, .step = -1h},
             fake_nic_clock{.start_time = clock_start, .step_time = step_time, .step = 2ms},
             fake_nic_clock{.start_time = clock_start, .step_time = step_time, .step = -2ms},
         }) {
        for (std::uint64_t seed = 0; seed < 40; ++seed) {
            const mapping_errors errors = measure_mapping_errors(clock, seed, seed % 4 == 0);
            ASSERT_LT(errors.max_gap_error, 1us)
                << errors.max_gap_error.count() << " ns, seed " << seed << ", step " << clock.step.count();
            EXPECT_LT(errors.max_offset_error, 500us);
            ASSERT_LE(errors.unmapped_count, 20);
        }
    }
}

TEST(device_clock_map, recovers_from_a_step_below_the_detection_threshold) {
    for (const duration step : {-700us, -100us, 100us, 400us}) {
        const mapping_errors errors = measure_mapping_errors(
            {.start_time = clock_start, .step_time = clock_start + 7s, .step = step}, 1, false, 8s);
        EXPECT_LT(errors.max_gap_error, 1us) << step.count();
        EXPECT_LT(errors.max_offset_error, 1ms);
    }
}

TEST(device_clock_map, rejects_a_stopped_or_random_clock_and_locks_to_a_new_rate) {
    std::mt19937_64 random{1};
    device_clock_map map;
    instant now = clock_start;
    const auto count_mapped_samples = [&](const auto& read_ticks) {
        std::size_t mapped_count = 0;
        for (int packet = 0; packet < 4000; ++packet, now += 1ms) {
            const std::uint64_t device_ticks = read_ticks();
            map.add_sample(device_ticks, {now - 10us, now});
            mapped_count += map.to_instant(device_ticks, {now - 10us, now}).has_value();
        }
        return mapped_count;
    };
    EXPECT_EQ(count_mapped_samples([] { return 7U; }), 0);
    EXPECT_EQ(count_mapped_samples(std::ref(random)), 0);
    for (const double rate : {1.0, 3.0}) {
        const fake_nic_clock clock{now, rate};
        EXPECT_GT(count_mapped_samples([&] { return clock.get_ticks(now); }), 2000);
        EXPECT_LT(std::chrono::abs(map.to_instant(clock.get_ticks(now), {now - 10us, now}).value() - now),
                  200us);
    }
}

}  // namespace
}  // namespace systole::test
