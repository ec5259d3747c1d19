#pragma once

#include <algorithm>
#include <cstdint>

#include "../time/time.hpp"
#include "normal_tail.hpp"

namespace systole::detect {

enum class curve_shape : std::uint8_t {
    linear,   ///< (silence - location) / scale
    normal,   ///< phi for a normal distribution with mean `location` and standard deviation `scale`
    plateau,  ///< see `plateau_curve`
};

/// The default detector's curve, with silence in intervals. The level is 1 shortly after a heartbeat was due
/// and rises by 1 every `slope` intervals. If `risk` is positive, a stall is likely, and the level stays near
/// 1 / `risk`. After `stall_duration` it rises steeply, but never above the curve for `steady_slope`.
struct plateau_curve {
    float slope;
    float risk;

    static constexpr float steady_slope = 2.5F / 8;  ///< 3.5 intervals at level 8
    static constexpr float plateau_gain = 32;
    static constexpr float stall_duration = 8.5F;
    static constexpr float stall_slope = 1.0F / 8;  ///< 9.5 intervals at level 8

    /// The inverse of `compute_level`.
    [[nodiscard]] float compute_silence(float level) const noexcept {
        const float due_offset = std::min(level, 1.0F);
        const float extended_silence =
            std::max(due_offset + slope * level, plateau_gain * (risk * level - 1));
        return std::max(due_offset + steady_slope * level,
                        std::min(extended_silence, stall_duration + stall_slope * level));
    }

    [[nodiscard]] double compute_level(double silence) const noexcept {
        const auto level_for_slope = [silence](double line_slope) {
            return std::max(silence / (1 + line_slope), (silence - 1) / line_slope);
        };
        const double extended_level =
            risk > 0 ? std::min(level_for_slope(slope), (1 + silence / plateau_gain) / risk)
                     : level_for_slope(slope);
        return std::min(level_for_slope(steady_slope),
                        std::max(extended_level, (silence - stall_duration) / stall_slope));
    }
};

/// The suspicion level as a function of silence: continuous, non-decreasing and unbounded. It is small enough
/// to be published with every heartbeat.
struct level_curve {
    curve_shape shape = curve_shape::linear;
    float location = 0;  ///< ns; for `plateau`, the interval
    float scale = 1;     ///< ns; for `plateau`, the slope times the interval
    float risk = 0;      ///< used only by `plateau`

    /// Returns the level after `silence` without a heartbeat.
    [[nodiscard]] double level_at(duration silence) const noexcept {
        const double z = (to_real(silence) - location) / scale;
        switch (shape) {
            case curve_shape::normal: return sigmas_to_phi(z);
            case curve_shape::plateau:
                return std::max(
                    plateau_curve{scale / location, risk}.compute_level(to_real(silence) / location), 0.0);
            default: return std::max(z, 0.0);
        }
    }

    /// Returns the silence at which the curve reaches `level` (positive), limited to ten years.
    [[nodiscard]] duration compute_silence(double level) const noexcept {
        constexpr double max_silence = to_real(24h * 3650);
        double silence = 0;
        if (shape == curve_shape::plateau) {
            silence =
                location * plateau_curve{scale / location, risk}.compute_silence(static_cast<float>(level));
        } else {
            silence = location + scale * (shape == curve_shape::normal ? phi_to_sigmas(level) : level);
        }
        return from_real(silence > 0 ? std::min(silence, max_silence) : 0);
    }

    /// Stretches or shifts the curve so that its level at `old_silence` is reached at `new_silence`.
    void delay_level(duration old_silence, duration new_silence) noexcept {
        if (shape == curve_shape::plateau) {
            const auto scale_factor =
                static_cast<float>(to_real(new_silence) / to_real(std::max(old_silence, 1ns)));
            location *= scale_factor;
            scale *= scale_factor;
        } else {
            location += static_cast<float>(to_real(new_silence - old_silence));
        }
    }
};

}  // namespace systole::detect
