#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>

#include "engine/time/time.hpp"

namespace systole {

/// Simultaneous readings of a tick counter and CLOCK_MONOTONIC.
struct tick_sample {
    std::uint64_t ticks;
    instant time;
};

/// Maps a tick counter to CLOCK_MONOTONIC. It takes a new anchor every `anchor_period`, so errors do not
/// accumulate. The output is monotonic: after running ahead, it pauses until real time catches up.
class tick_map {
public:
    tick_map(tick_sample first, tick_sample second) noexcept : anchor_{second} {
        set_rate(compute_rate(first, second));
    }

    /// Whether the anchor is too old for `ticks`, or the counter went backwards, as it may across a suspend.
    [[nodiscard]] bool should_resample(std::uint64_t ticks) const noexcept {
        return ticks - anchor_.ticks >= ticks_per_anchor_;
    }

    /// Makes `sample` the anchor and updates the rate.
    void align(tick_sample sample) noexcept {
        // Time daemons slew by at most 10%. A larger change is a counter jump, which keeps the old rate.
        const double rate = compute_rate(anchor_, sample);
        if (rate > rate_ * 0.8 && rate < rate_ * 1.2) set_rate(rate);
        anchor_ = sample;
    }

    /// Requires `!should_resample(ticks)`.
    instant to_instant(std::uint64_t ticks) noexcept {
        assert(!should_resample(ticks));
        const duration elapsed{static_cast<std::int64_t>((ticks - anchor_.ticks) * scaled_rate_ >> 32)};
        return last_time_ = std::max(last_time_, anchor_.time + elapsed);
    }

private:
    static constexpr duration anchor_period = 10ms;

    static double compute_rate(tick_sample from, tick_sample to) noexcept {
        return to_real(to.time - from.time) / static_cast<double>(to.ticks - from.ticks);
    }

    void set_rate(double rate) noexcept {
        rate_ = rate;
        scaled_rate_ = static_cast<std::uint64_t>(rate * 0x1p32);
        ticks_per_anchor_ = static_cast<std::uint64_t>(to_real(anchor_period) / rate);
    }

    tick_sample anchor_;
    double rate_ = 0;  // ns per tick
    std::uint64_t scaled_rate_ = 0;
    std::uint64_t ticks_per_anchor_ = 0;
    instant last_time_{};
};

/// A fast CLOCK_MONOTONIC for one thread: the TSC if it is the kernel's clock source, else clock_gettime.
class tsc_clock {
public:
    /// Sleeps for 2 ms to calibrate.
    tsc_clock();

    instant now() noexcept {
        if (!is_using_tsc_) return monotonic_now();
        std::uint64_t ticks = read_ticks();
        if (map_.should_resample(ticks)) [[unlikely]] {
            const tick_sample new_sample = take_sample();
            map_.align(new_sample);
            ticks = new_sample.ticks;
        }
        return map_.to_instant(ticks);
    }

    [[nodiscard]] bool is_using_tsc() const noexcept { return is_using_tsc_; }

private:
    static std::uint64_t read_ticks() noexcept {
#ifdef __x86_64__
        return __builtin_ia32_rdtsc();
#else
        return static_cast<std::uint64_t>(to_nanoseconds(monotonic_now()));
#endif
    }

    static tick_sample take_sample() noexcept;
    static tick_map calibrate();

    bool is_using_tsc_;
    tick_map map_;
};

}  // namespace systole
