#pragma once

#include <cmath>
#include <span>

#include "forecast.hpp"
#include "settings.hpp"

namespace systole::detect {

/// An accrual detector for delays that are not normally distributed. It models two causes of long gaps.
///
/// A loaded host is often slightly late and rarely very late, so the timeout grows with `mean_excess_`.
///
/// A link that retransmits is either on time or stalls for several intervals. A timeout between those cases,
/// which is what a fitted standard deviation gives, slows detection and prevents no false suspicion. Jitter
/// predicts stalls, so the timeout covers a whole stall while `jitter_` and `stall_ratio_` are both high.
///
/// At the default threshold the timeout ranges from 3.5 intervals, on a steady link, to 9.5 intervals.
/// docs/performance.md describes the traces to which the constants were fitted.
class default_detector {
public:
    struct parameters {
        using detector = default_detector;
        static constexpr std::string_view name = "default";
        static constexpr std::uint32_t window_size = 0;
        static constexpr main_setting primary_setting{"threshold", 1e-3, 1e5};

        parameters(settings& options, duration nominal_interval)
            : interval{nominal_interval},
              threshold{static_cast<float>(primary_setting.read(options, default_threshold))} {}

        duration interval;
        float threshold;
        float steady_timeout = plateau_curve{plateau_curve::steady_slope, 0}.compute_silence(threshold);
    };

    default_detector(const parameters& config, std::span<std::uint32_t> /*window*/) noexcept
        : parameters_{&config} {
        reset();
    }

    void reset() noexcept {
        set_interval(parameters_->interval);
        last_excess_ = mean_excess_ = jitter_ = 0;
        stall_ratio_ = 1;
    }

    void observe(const heartbeat_arrival& arrival) noexcept {
        if (arrival.sampled) [[likely]] {
            update_averages(static_cast<float>(arrival.gap.count()) * inverse_interval_, arrival.steps);
        } else {
            // Jitter predicts only the next few gaps, so the estimate must decay while the monitor is blind.
            jitter_ += (min_average - jitter_) * jitter_gain;
        }
        if (arrival.promise != interval_ && arrival.promise > 0ns) [[unlikely]]
            set_interval(arrival.promise);
    }

    [[nodiscard]] forecast predict() const noexcept {
        // Fast path. Both terms are zero within their tolerances, so the timeout is constant on a steady
        // link. The branch avoids a long chain of dependent arithmetic.
        if (mean_excess_ <= mean_excess_tolerance && jitter_ <= jitter_tolerance) [[likely]]
            return make_forecast({plateau_curve::steady_slope, 0}, parameters_->steady_timeout);
        const plateau_curve curve{
            .slope = plateau_curve::steady_slope +
                     2.625F * clamp_branchless(mean_excess_ - mean_excess_tolerance, 0, 1.5F),
            .risk = 4 * stall_ratio_ * (jitter_ - jitter_tolerance)};
        return make_forecast(curve, curve.compute_silence(parameters_->threshold));
    }

private:
    static constexpr float mean_excess_tolerance = 1.0F / 64;
    static constexpr float jitter_tolerance = 0.12F;
    static constexpr float jitter_gain = 1.0F / 12;
    static constexpr float late_level = 1.6F;       ///< reached after 1.5 intervals on a steady link
    static constexpr float min_average = 0x1p-10F;  ///< keeps the averages out of the slow subnormal range

    /// Equivalent to std::clamp, but compiles to two instructions and no branch.
    static float clamp_branchless(float value, float min_value, float max_value) noexcept {
        value = value > min_value ? value : min_value;
        return value < max_value ? value : max_value;
    }

    /// `timeout` is a multiple of `interval_`.
    [[nodiscard]] forecast make_forecast(plateau_curve curve, float timeout) const noexcept {
        const auto interval = static_cast<float>(interval_.count());
        const float late_after = std::min(1 + late_level * curve.slope, timeout);
        return {duration{static_cast<std::int64_t>(late_after * interval)},
                duration{static_cast<std::int64_t>(timeout * interval)},
                {curve_shape::plateau, interval, curve.slope * interval, curve.risk}};
    }

    /// `gap` is in intervals. `steps` is the increase of the sequence number.
    void update_averages(float gap, std::uint32_t steps) noexcept {
        float excess = gap - 1;
        if (gap > 1.5F) [[unlikely]] {
            stall_ratio_ = gap > 5 ? stall_ratio_ + (1 - stall_ratio_) * 0.15F
                                   : std::max(stall_ratio_ * 0.95F, min_average);
            // Discount a gap that packet loss explains: it is a weak predictor of the next gap.
            const auto interval_count = static_cast<float>(steps);
            if (std::abs(gap - interval_count) < 0.15F) excess -= 0.75F * (interval_count - 1);
        }
        // The upper bounds make an outage decay as quickly as a short stall. The gaps within a backlog are
        // equal, so they lower `jitter_`, which is correct: the next heartbeat is already queued.
        jitter_ +=
            (clamp_branchless(std::abs(excess - last_excess_), min_average, 0.5F) - jitter_) * jitter_gain;
        mean_excess_ += (clamp_branchless(excess, min_average, 2) - mean_excess_) * (1.0F / 16);
        last_excess_ = excess;
    }

    void set_interval(duration interval) noexcept {
        interval_ = interval;
        inverse_interval_ = 1 / static_cast<float>(interval.count());
    }

    const parameters* parameters_;
    duration interval_{};  ///< latest promised interval; the unit of the excess and jitter
    float inverse_interval_ = 0;
    float last_excess_ = 0;  ///< last gap minus one interval
    float mean_excess_ = 0;  ///< moving average of the positive part of the excess
    float jitter_ = 0;       ///< moving average of the absolute difference between consecutive gaps
    float stall_ratio_ = 1;  ///< 0 to 1: weighted fraction of the long gaps that were stalls
};

}  // namespace systole::detect
