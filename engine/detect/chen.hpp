#pragma once

#include <cassert>
#include <cmath>

#include "forecast.hpp"
#include "samples.hpp"

namespace systole::detect {

/// Chen, Toueg and Aguilera's estimate of the next arrival time. A heartbeat's offset is its arrival time
/// minus interval * sequence number. The next heartbeat is expected at the mean offset of the window.
///
/// Offsets drift without bound, so the window stores the differences between consecutive offsets, as floats.
/// The sums accumulate those floats converted to integers, so evicting a sample causes no rounding error.
class arrival_estimate {
public:
    explicit arrival_estimate(std::span<std::uint32_t> window) noexcept : offset_changes_{window} {}

    /// Restarts the estimate from a single offset of zero. Call it before any other member function.
    void reset(std::uint32_t window_size) noexcept {
        offset_changes_.clear();
        offset_changes_.push(std::bit_cast<std::uint32_t>(0.0F), window_size);
        offset_from_oldest_ = offset_difference_sum_ = 0;
    }

    /// Returns the offset of `arrival` minus that of the previous heartbeat, in ns, clamped to +-24 h.
    static float compute_offset_change(const heartbeat_arrival& arrival, duration interval) noexcept {
        constexpr double max_change = to_real(24h);
        const double offset_change = to_real(arrival.gap) - arrival.steps * to_real(interval);
        return static_cast<float>(std::clamp(offset_change, -max_change, max_change));
    }

    /// Returns whether `arrival` belongs in the window. A sender that promises less than `interval` is
    /// pacing, so its heartbeats follow no fixed schedule.
    static bool is_sample(const heartbeat_arrival& arrival, duration interval) noexcept {
        return arrival.sampled && (arrival.promise == 0ns || arrival.promise + 1us >= interval);
    }

    /// Appends a result of `compute_offset_change`. `window_size` must be the value passed to `reset`.
    void add(float offset_change, std::uint32_t window_size) noexcept {
        const bool is_full = offset_changes_.size() == window_size;
        offset_difference_sum_ += to_integer(offset_change) * offset_changes_.size();
        offset_from_oldest_ += to_integer(offset_change);
        offset_changes_.push(std::bit_cast<std::uint32_t>(offset_change), window_size);
        if (!is_full) return;
        offset_difference_sum_ -= offset_from_oldest_;
        offset_from_oldest_ -= to_integer(std::bit_cast<float>(*offset_changes_.get_next_slot()));
    }

    /// Returns the latest offset minus the mean offset, in ns.
    [[nodiscard]] double get_lateness() const noexcept {
        assert(!offset_changes_.empty());
        return static_cast<double>(static_cast<std::int64_t>(offset_difference_sum_)) /
               offset_changes_.size();
    }

    [[nodiscard]] const void* get_next_sample() const noexcept { return offset_changes_.get_next_slot(); }

private:
    /// The sums are unsigned, so an overflow from extreme gaps wraps and cancels when they are evicted.
    static std::uint64_t to_integer(float offset_change) noexcept {
        return static_cast<std::uint64_t>(static_cast<std::int64_t>(offset_change));
    }

    sample_window offset_changes_;
    std::uint64_t offset_from_oldest_ = 0;     ///< latest offset minus oldest offset
    std::uint64_t offset_difference_sum_ = 0;  ///< sum over the window of (latest offset - offset)
};

/// Suspects a peer a constant `margin` after the expected arrival time.
class chen {
public:
    struct parameters {
        using detector = chen;
        static constexpr std::string_view name = "chen";
        static constexpr main_setting primary_setting = main_setting::make_duration("margin");

        parameters(settings& options, duration nominal_interval)
            : interval{nominal_interval},
              window_size{sample_window::parse_size(options)},
              margin{options.parse_duration_option("margin", nominal_interval * 5 / 2)} {}

        duration interval;
        std::uint32_t window_size;
        duration margin;
    };

    chen(const parameters& config, std::span<std::uint32_t> window) noexcept
        : parameters_{&config}, estimate_{window} {
        reset();
    }

    void reset() noexcept { estimate_.reset(parameters_->window_size); }

    void observe(const heartbeat_arrival& arrival) noexcept {
        if (!arrival_estimate::is_sample(arrival, parameters_->interval)) return;
        estimate_.add(arrival_estimate::compute_offset_change(arrival, parameters_->interval),
                      parameters_->window_size);
    }

    [[nodiscard]] forecast predict() const noexcept {
        const duration expected_gap = parameters_->interval - from_real(estimate_.get_lateness());
        return forecast::make_linear(expected_gap, parameters_->interval, expected_gap + parameters_->margin);
    }

    [[nodiscard]] const void* get_next_sample() const noexcept { return estimate_.get_next_sample(); }

private:
    const parameters* parameters_;
    arrival_estimate estimate_;
};

/// Bertier, Marin and Sens's detector: Chen's estimate, with a margin that is computed from the estimation
/// errors in the same way as TCP's retransmission timeout.
class bertier {
public:
    struct parameters {
        using detector = bertier;
        static constexpr std::string_view name = "bertier";
        static constexpr main_setting primary_setting{"phi", 1e-3, 1e4};

        parameters(settings& options, duration nominal_interval)
            : interval{nominal_interval},
              window_size{sample_window::parse_size(options)},
              beta{options.parse_number_option("beta", 1.0, 0.0, 1e3)},
              phi{options.parse_number_option("phi", 4.0, 0.0, primary_setting.max_value)},
              gamma{options.parse_number_option("gamma", 0.1, 0.0, 1.0)} {}

        duration interval;
        std::uint32_t window_size;
        double beta;
        double phi;
        double gamma;
    };

    bertier(const parameters& config, std::span<std::uint32_t> window) noexcept
        : parameters_{&config}, estimate_{window} {
        reset();
    }

    void reset() noexcept {
        estimate_.reset(parameters_->window_size);
        delay_ = variation_ = 0;
    }

    void observe(const heartbeat_arrival& arrival) noexcept {
        if (!arrival_estimate::is_sample(arrival, parameters_->interval)) return;
        const parameters& config = *parameters_;
        const float offset_change = arrival_estimate::compute_offset_change(arrival, config.interval);
        const double error = estimate_.get_lateness() + offset_change - delay_;
        delay_ += config.gamma * error;
        variation_ += config.gamma * (std::abs(error) - variation_);
        estimate_.add(offset_change, config.window_size);
    }

    [[nodiscard]] forecast predict() const noexcept {
        const parameters& config = *parameters_;
        const double expected_gap = to_real(config.interval) - estimate_.get_lateness();
        const double timeout = expected_gap + config.beta * delay_ + config.phi * variation_;
        return forecast::make_linear(from_real(expected_gap), config.interval, from_real(timeout));
    }

    [[nodiscard]] const void* get_next_sample() const noexcept { return estimate_.get_next_sample(); }

private:
    const parameters* parameters_;
    arrival_estimate estimate_;
    double delay_ = 0;
    double variation_ = 0;
};

}  // namespace systole::detect
