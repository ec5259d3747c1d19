#pragma once

#include <span>

#include "forecast.hpp"
#include "settings.hpp"

namespace systole::detect {

/// Chandra and Toueg's eventually perfect detector. The timeout grows by `step` after each false suspicion,
/// so it eventually exceeds any bound on the delays.
class increasing {
public:
    struct parameters {
        using detector = increasing;
        static constexpr std::string_view name = "increasing";
        static constexpr std::uint32_t window_size = 0;
        static constexpr main_setting primary_setting = main_setting::make_duration("timeout");

        parameters(settings& options, duration nominal_interval)
            : interval{nominal_interval},
              timeout{parse_timeout(options, nominal_interval)},
              step{options.parse_duration_option("step", nominal_interval)} {}

        duration interval;
        duration timeout;
        duration step;
    };

    /// Reads the key `timeout` from `options`, and throws std::invalid_argument if it is zero. The default
    /// tolerates two lost heartbeats and a third that is `interval / 2` late.
    static duration parse_timeout(settings& options, duration interval) {
        const duration timeout = options.parse_duration_option("timeout", interval * 7 / 2);
        if (timeout == 0ns) throw std::invalid_argument{"timeout: must be positive"};
        return timeout;
    }

    increasing(const parameters& config, std::span<std::uint32_t> /*window*/) noexcept
        : parameters_{&config}, timeout_{config.timeout} {}

    void reset() noexcept { timeout_ = parameters_->timeout; }

    void observe(const heartbeat_arrival& arrival) noexcept {
        if (arrival.mistaken) timeout_ += parameters_->step;
    }

    [[nodiscard]] forecast predict() const noexcept {
        return forecast::make_linear(parameters_->interval, parameters_->interval, timeout_);
    }

private:
    const parameters* parameters_;
    duration timeout_;
};

/// A constant timeout.
class fixed {
public:
    struct parameters {
        using detector = fixed;
        static constexpr std::string_view name = "fixed";
        static constexpr std::uint32_t window_size = 0;
        static constexpr main_setting primary_setting = main_setting::make_duration("timeout");

        parameters(settings& options, duration interval)
            : constant_forecast{
                  forecast::make_linear(interval, interval, increasing::parse_timeout(options, interval))} {}

        forecast constant_forecast;
    };

    fixed(const parameters& config, std::span<std::uint32_t> /*window*/) noexcept : parameters_{&config} {}

    void reset() noexcept {}
    void observe(const heartbeat_arrival& /*arrival*/) noexcept {}
    [[nodiscard]] forecast predict() const noexcept { return parameters_->constant_forecast; }

private:
    const parameters* parameters_;
};

}  // namespace systole::detect
