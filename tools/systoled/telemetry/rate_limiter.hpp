#pragma once

#include <algorithm>
#include <cassert>

#include "engine/time/time.hpp"

namespace systole {

/// Limits the rate of log lines: a token bucket that starts full, holds `burst_size` tokens and regains one
/// every `interval`. It is implemented as the generic cell rate algorithm. Not thread-safe.
class rate_limiter {
public:
    constexpr explicit rate_limiter(duration interval, int burst_size = 1) noexcept
        : interval_{interval}, burst_tolerance_{(burst_size - 1) * interval} {
        assert(interval > 0ns && burst_size >= 1);
    }

    /// Whether a token is available at `now`.
    [[nodiscard]] constexpr bool can_acquire(instant now) const noexcept {
        return theoretical_arrival_time_ <= now + burst_tolerance_;
    }

    /// Takes a token. Returns false, and changes nothing, if none is available at `now`.
    [[nodiscard]] constexpr bool try_acquire(instant now) noexcept {
        if (!can_acquire(now)) return false;
        theoretical_arrival_time_ = std::max(theoretical_arrival_time_, now) + interval_;
        return true;
    }

private:
    duration interval_;
    duration burst_tolerance_;
    instant theoretical_arrival_time_ = instant::min();  // when the bucket is full again
};

}  // namespace systole
