#include "engine/time/wall_clock_map.hpp"

#include <gtest/gtest.h>

namespace systole {
namespace {

TEST(wall_clock_map, a_one_hour_step_in_either_direction_yields_no_wrong_timestamp) {
    for (const duration step : {duration{1h}, duration{-1h}}) {
        wall_clock_map map;
        const auto to_wall_time = [](instant time, duration shift) {
            return wall_instant{time.time_since_epoch() + 500'000h + shift};
        };
        instant now{100s};
        const auto convert_after_burst = [&](duration clock_shift, duration timestamp_shift,
                                             bool is_drained) {
            now += 1ms;
            map.align(to_wall_time(now, clock_shift), now, is_drained);
            return map.to_instant(to_wall_time(now - 5us, timestamp_shift));
        };
        for (int burst = 0; burst < 2; ++burst) convert_after_burst(0ns, 0ns, true);
        auto timestamp = convert_after_burst(0ns, 0ns, true);
        EXPECT_EQ(timestamp, now - 5us);
        // Packets from before the step are still queued.
        for (const bool is_drained : {false, false, true})
            EXPECT_EQ(convert_after_burst(step, 0ns, is_drained), std::nullopt);
        timestamp = convert_after_burst(step, step, true);
        EXPECT_EQ(timestamp, now - 5us);
    }
}

}  // namespace
}  // namespace systole
