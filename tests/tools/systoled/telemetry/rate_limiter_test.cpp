#include "tools/systoled/telemetry/rate_limiter.hpp"

#include <gtest/gtest.h>

namespace systole {
namespace {

int acquire_all_tokens(rate_limiter& limiter, instant now) {
    int token_count = 0;
    while (limiter.try_acquire(now)) ++token_count;
    return token_count;
}

TEST(rate_limiter, allows_one_line_per_interval_by_default) {
    rate_limiter limiter{1min};
    EXPECT_TRUE(limiter.try_acquire(instant{}));
    EXPECT_FALSE(limiter.try_acquire(instant{1min - 1ns}));
    EXPECT_TRUE(limiter.can_acquire(instant{1min}));
    EXPECT_EQ(acquire_all_tokens(limiter, instant{1min}), 1);
}

TEST(rate_limiter, regains_one_token_per_interval_up_to_burst_size) {
    rate_limiter limiter{3s, 20};
    EXPECT_EQ(acquire_all_tokens(limiter, instant{1h}), 20);
    EXPECT_FALSE(limiter.can_acquire(instant{1h}));
    EXPECT_EQ(acquire_all_tokens(limiter, instant{1h + 7s}), 2);
    EXPECT_EQ(acquire_all_tokens(limiter, instant{1h + 9s}), 1);
    EXPECT_EQ(acquire_all_tokens(limiter, instant{2h}), 20);
}

}  // namespace
}  // namespace systole
