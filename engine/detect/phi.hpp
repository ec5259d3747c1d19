#pragma once

#include <span>

#include "forecast.hpp"
#include "samples.hpp"

namespace systole::detect {

/// Hayashibara's accrual detector: a normal distribution fitted to a sliding window of gaps.
class phi {
public:
    struct parameters {
        using detector = phi;
        static constexpr std::string_view name = "phi";
        static constexpr main_setting primary_setting{"threshold", 1e-300, 1e6};

        parameters(settings& options, duration nominal_interval)
            : interval{nominal_interval},
              threshold{primary_setting.read(options, default_threshold)},
              window_size{sample_window::parse_size(options)},
              min_stddev{options.parse_duration_option("min_stddev", nominal_interval / 10)},
              pause{options.parse_duration_option("pause", 2 * nominal_interval)},
              bounds{sample_bounds::from_settings(options, nominal_interval / 2, 4 * nominal_interval)},
              threshold_step{options.parse_number_option("threshold_step", 0.0, 0.0, 1e3)},
              sigmas{phi_to_sigmas(threshold)} {}

        duration interval;
        double threshold;
        std::uint32_t window_size;
        duration min_stddev;
        duration pause;
        sample_bounds bounds;
        double threshold_step;
        double sigmas;  ///< `threshold` in standard deviations
    };

    phi(const parameters& config, std::span<std::uint32_t> window) noexcept
        : parameters_{&config}, window_{window} {
        reset();
    }

    void reset() noexcept {
        sum_ = 0;
        sum_of_squares_ = 0;
        window_.clear();
        mistake_count_ = 0;
        sigmas_ = parameters_->sigmas;
    }

    void observe(const heartbeat_arrival& arrival) noexcept {
        const parameters& config = *parameters_;
        if (arrival.mistaken && config.threshold_step > 0) [[unlikely]] {
            sigmas_ = phi_to_sigmas(config.threshold + ++mistake_count_ * config.threshold_step);
        }
        if (!arrival.sampled) return;
        const std::uint64_t sample = config.bounds.pack_sample(arrival.gap);
        const std::uint64_t evicted_sample =
            window_.push(static_cast<std::uint32_t>(sample), config.window_size);
        // Integer sums accumulate no rounding error and cannot give a negative variance.
        sum_ += sample - evicted_sample;
        sum_of_squares_ = sum_of_squares_ + sample * sample - evicted_sample * evicted_sample;
    }

    [[nodiscard]] forecast predict() const noexcept {
        const parameters& config = *parameters_;
        double mean = to_real(config.interval);
        double deviation = mean / 4;  // initial estimate for an empty window
        if (!window_.empty()) [[likely]] {
            const double sample_weight = config.bounds.get_unit() / window_.size();
            const uint128 scaled_variance = sum_of_squares_ * window_.size() - uint128{sum_} * sum_;
            mean = static_cast<double>(static_cast<std::int64_t>(sum_)) * sample_weight;
            deviation = std::sqrt(to_double(scaled_variance)) * sample_weight;
        }
        deviation = std::max({deviation, to_real(config.min_stddev), 1.0});
        const double location = mean + to_real(config.pause);
        const double timeout = std::max(location + sigmas_ * deviation, 0.0);
        const double late_after =
            std::min({mean + std::max(mean / 2, 2 * deviation), (mean + timeout) / 2, timeout});
        return {from_real(late_after),
                from_real(timeout),
                {curve_shape::normal, static_cast<float>(location), static_cast<float>(deviation)}};
    }

    [[nodiscard]] const void* get_next_sample() const noexcept { return window_.get_next_slot(); }

private:
    using uint128 [[gnu::aligned(8)]] = __uint128_t;

    /// Inline conversion: static_cast from 128 bits compiles to a library call.
    static double to_double(uint128 value) noexcept {
        return static_cast<double>(static_cast<std::uint64_t>(value >> 64)) * 0x1p64 +
               static_cast<double>(static_cast<std::uint64_t>(value));
    }

    const parameters* parameters_;
    uint128 sum_of_squares_ = 0;
    std::uint64_t sum_ = 0;
    double sigmas_ = 0;
    [[no_unique_address]] sample_window window_;  // lets `mistake_count_` use its tail padding
    std::uint32_t mistake_count_ = 0;
};

}  // namespace systole::detect
