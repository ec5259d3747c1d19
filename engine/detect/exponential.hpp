#pragma once

#include <numbers>

#include "forecast.hpp"
#include "samples.hpp"

namespace systole::detect {

/// Cassandra's accrual detector: phi for an exponential distribution with the mean of the recent gaps.
class exponential {
public:
    struct parameters {
        using detector = exponential;
        static constexpr std::string_view name = "exponential";
        static constexpr main_setting primary_setting{"threshold", 1e-3, 1e5};

        parameters(settings& options, duration nominal_interval)
            : interval{nominal_interval},
              threshold{primary_setting.read(options, default_threshold)},
              window_size{sample_window::parse_size(options)},
              bounds{sample_bounds::from_settings(options, nominal_interval / 2, 4 * nominal_interval)} {}

        duration interval;
        double threshold;
        std::uint32_t window_size;
        sample_bounds bounds;
    };

    exponential(const parameters& config, std::span<std::uint32_t> window) noexcept
        : parameters_{&config}, window_{window} {}

    void reset() noexcept {
        window_.clear();
        sum_ = 0;
    }

    void observe(const heartbeat_arrival& arrival) noexcept {
        if (!arrival.sampled) return;
        const std::uint32_t sample = parameters_->bounds.pack_sample(arrival.gap);
        sum_ += std::int64_t{sample} - window_.push(sample, parameters_->window_size);
    }

    [[nodiscard]] forecast predict() const noexcept {
        const parameters& config = *parameters_;
        const double mean = window_.empty()
                                ? to_real(config.interval)
                                : static_cast<double>(sum_) * config.bounds.get_unit() / window_.size();
        const double silence_per_level = std::max(mean * std::numbers::ln10, 1.0);
        const double timeout = config.threshold * silence_per_level;
        return {from_real(std::min(1.5 * mean, timeout)),
                from_real(timeout),
                {curve_shape::linear, 0, static_cast<float>(silence_per_level)}};
    }

    [[nodiscard]] const void* get_next_sample() const noexcept { return window_.get_next_slot(); }

private:
    const parameters* parameters_;
    sample_window window_;
    std::int64_t sum_ = 0;
};

}  // namespace systole::detect
