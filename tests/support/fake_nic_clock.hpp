#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/time/time.hpp"

namespace systole::test {

/// A NIC clock whose frequency drifts by 100 ppm over 10 s. It jumps by `step` at `step_time`, and wraps at
/// `mask`.
struct fake_nic_clock {
    instant start_time;
    double ticks_per_ns = 0.161'132'812'5;
    std::uint64_t initial_ticks = 0x1234'5678'9abc;
    std::uint64_t mask = ~0ULL;
    instant step_time = instant::max();
    duration step{};

    [[nodiscard]] std::uint64_t get_ticks(instant time) const {
        const double elapsed = to_real(time - start_time);
        const double ramp_ns = std::min(elapsed, 1e10);
        const double drift = 100e-6 * (ramp_ns * ramp_ns / 2e10 + elapsed - ramp_ns);
        const double clock_ns = elapsed + drift + (time >= step_time ? to_real(step) : 0);
        return (initial_ticks +
                static_cast<std::uint64_t>(static_cast<std::int64_t>(clock_ns * ticks_per_ns))) &
               mask;
    }
};

}  // namespace systole::test
