#pragma once

#include <span>

#include "forecast.hpp"
#include "samples.hpp"

namespace systole::detect {

/// TigerBeetle's detector. A peer is late after 1.5 times the exponentially weighted moving average of its
/// gaps, and suspect after `multiplier` times that average.
class ewma {
public:
    struct parameters {
        using detector = ewma;
        static constexpr std::string_view name = "ewma";
        static constexpr std::uint32_t window_size = 0;
        static constexpr main_setting primary_setting{"multiplier", 1e-3, 1e5};

        // `min_sample` defaults to one interval. With less, the short gaps of a backlog would lower the
        // timeout until the next punctual heartbeat is suspected.
        parameters(settings& options, duration interval)
            : multiplier{primary_setting.read(options, 3)},
              bounds{sample_bounds::from_settings(options, interval, 4 * interval)} {}

        double multiplier;
        sample_bounds bounds;
    };

    ewma(const parameters& config, std::span<std::uint32_t> /*window*/) noexcept : parameters_{&config} {
        reset();
    }

    void reset() noexcept { average_ = parameters_->bounds.max_sample; }

    void observe(const heartbeat_arrival& arrival) noexcept {
        if (arrival.sampled) average_ = update_average(average_, parameters_->bounds.clamp(arrival.gap));
    }

    [[nodiscard]] forecast predict() const noexcept {
        const duration timeout = from_real(to_real(average_) * parameters_->multiplier);
        return forecast::make_linear(std::min(compute_late_after(average_), timeout), timeout);
    }

    [[nodiscard]] duration get_average() const noexcept { return average_; }

    /// Returns `average` moved one fifth of the way towards `sample`.
    static constexpr duration update_average(duration average, duration sample) noexcept {
        return (4 * average + sample) / 5;
    }
    static constexpr duration compute_late_after(duration average) noexcept { return average * 3 / 2; }

private:
    const parameters* parameters_;
    duration average_{};
};

}  // namespace systole::detect
