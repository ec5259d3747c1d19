#include "engine/time/tsc_clock.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <utility>

namespace systole {
namespace {

TEST(tick_map, follows_a_drifting_and_jumping_counter_without_stepping_back) {
    double ticks = 5e9;
    instant true_time{10s};
    const auto advance = [&](duration span, double ticks_per_ns) {
        true_time += span;
        ticks += to_real(span) * ticks_per_ns;
        return tick_sample{static_cast<std::uint64_t>(ticks), true_time};
    };
    const tick_sample first_sample = advance(0ns, 2.1);
    tick_map map{first_sample, advance(2ms, 2.1)};
    instant previous_time;
    for (int step = 0; step < 100'000; ++step) {
        if (step % 20'000 == 19'999) ticks += step < 50'000 ? 1e12 : -1e12;
        const duration gap = step % 1000 == 0 ? duration{1h} : duration{step % 700 * 1us};
        const tick_sample now = advance(gap, 2.1 * (1 + 50e-6 * std::sin(step / 3000.0)));
        if (map.should_resample(now.ticks)) map.align(now);
        const instant mapped_time = map.to_instant(now.ticks);
        ASSERT_LT(std::chrono::abs(mapped_time - true_time), 1us);
        ASSERT_GE(mapped_time, std::exchange(previous_time, mapped_time));
    }
}

TEST(tsc_clock, stays_between_two_readings_of_the_monotonic_clock) {
    tsc_clock clock;
    for (const instant end = monotonic_now() + 50ms; monotonic_now() < end;) {
        const instant start_time = monotonic_now();
        const instant now = clock.now();
        ASSERT_TRUE(now > start_time - 100us && now < monotonic_now() + 100us);
    }
}

}  // namespace
}  // namespace systole
