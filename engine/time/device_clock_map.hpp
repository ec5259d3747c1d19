#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "engine/time/time.hpp"

namespace systole {

/// Maps timestamps from a NIC's clock, of unknown unit and width, to CLOCK_MONOTONIC. Single-threaded.
///
/// A timestamp is always taken before the host reads it. In a plot of read time against ticks, the samples
/// therefore lie above a line, which those with the least delay touch: the lower edge of their convex hull
/// gives the clock's rate and offset. The output slews towards that line, so intervals stay accurate.
/// A timestamp that maps outside the window known to the host is rejected.
class device_clock_map {
public:
    /// Host times between which the device clock had a given value.
    struct window {
        instant earliest_time;
        instant latest_time;
    };

    /// Adds a direct reading of the device clock or, if it cannot be read, the last timestamp of a burst.
    void add_sample(std::uint64_t ticks, window bounds) noexcept;

    /// Returns nullopt before the map has locked, and if `ticks` maps outside `bounds`, as after a step.
    [[nodiscard]] std::optional<instant> to_instant(std::uint64_t ticks, window bounds) const noexcept {
        if (!is_locked_) return std::nullopt;
        const instant time = map_ticks(ticks);
        if (is_within(time, bounds)) [[likely]]
            return time;
        const instant pre_wrap_time = map_ticks(ticks - last_wrap_);
        return is_within(pre_wrap_time, bounds) ? std::optional{pre_wrap_time} : std::nullopt;
    }

    [[nodiscard]] bool is_locked() const noexcept { return is_locked_; }

private:
    /// A timestamp may be taken well before its packet becomes readable, but not after.
    static constexpr duration early_tolerance = 1ms;
    static constexpr duration late_tolerance = 20us;

    struct sample {
        std::uint64_t ticks;
        window bounds;
    };

    struct line {
        std::uint64_t ticks = 0;
        instant time;
        double rate = 0;  ///< ns per tick

        [[nodiscard]] double compute_elapsed(std::uint64_t target_ticks) const noexcept {
            constexpr double max_elapsed_ns = 4e18;
            return std::clamp(static_cast<double>(static_cast<std::int64_t>(target_ticks - ticks)) * rate,
                              -max_elapsed_ns, max_elapsed_ns);
        }
        [[nodiscard]] instant evaluate(std::uint64_t target_ticks) const noexcept {
            return time + from_real(compute_elapsed(target_ticks));
        }
        [[nodiscard]] duration compute_delay(const sample& point) const noexcept {
            return point.bounds.latest_time - evaluate(point.ticks);
        }
    };

    static bool is_within(instant time, window bounds) noexcept {
        return time >= bounds.earliest_time - early_tolerance && time <= bounds.latest_time + late_tolerance;
    }

    [[nodiscard]] instant map_ticks(std::uint64_t ticks) const noexcept {
        const double elapsed = output_line_.compute_elapsed(ticks);
        return output_line_.time + from_real(elapsed + slew_ * std::min(elapsed, slew_length));
    }

    void handle_wraparound(const sample& new_sample) noexcept;
    void handle_clock_step(const sample& new_sample) noexcept;
    void close_period(const sample& new_sample) noexcept;
    [[nodiscard]] line fit_lower_hull_edge() const noexcept;
    [[nodiscard]] duration compute_uncertainty() const noexcept;

    static constexpr double slew_length = 3e8;  // in ns; about one period

    std::array<sample, 16> min_delay_samples_{};  // one for each recent period, oldest first
    std::size_t period_count_ = 0;
    std::optional<sample> candidate_;  // the best sample of the current period
    instant period_end_time_;
    std::uint64_t last_ticks_ = 0;
    std::uint64_t last_wrap_ = 0;

    line fitted_line_;
    line output_line_;
    duration margin_{};  // how far `output_line_` is kept before `fitted_line_`
    double slew_ = 0;
    bool is_locked_ = false;
    int steps_since_fit_ = 0;
};

}  // namespace systole
