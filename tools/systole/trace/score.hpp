#pragma once

#include <cassert>
#include <utility>
#include <vector>

#include "engine/detect/detector.hpp"
#include "tools/systole/trace/trace.hpp"

namespace systole::trace {

/// A detector's totals over the scored gaps of a trace, which give the QoS metrics of Chen, Toueg and
/// Aguilera. A mistake is a gap longer than the timeout computed at the preceding heartbeat.
struct score {
    std::uint64_t gap_count = 0;
    std::uint64_t mistake_count = 0;
    duration observed_duration{};  ///< sum of the scored gaps
    duration mistake_duration{};   ///< part of `observed_duration` in which the peer was suspected
    duration max_timeout{};
    double timeout_sum = 0;  ///< ns

    [[nodiscard]] duration get_mean_timeout() const noexcept {
        return gap_count == 0 ? 0ns : duration{std::llround(timeout_sum / static_cast<double>(gap_count))};
    }
    [[nodiscard]] double get_observed_hours() const noexcept {
        return to_real(std::max(observed_duration, 1ns)) / to_real(1h);
    }
    [[nodiscard]] double get_mistakes_per_hour() const noexcept {
        return static_cast<double>(mistake_count) / get_observed_hours();
    }

    /// The probability that a query at a random time finds the live peer not suspected.
    [[nodiscard]] double get_query_accuracy() const noexcept {
        return 1 - to_real(mistake_duration) / to_real(std::max(observed_duration, 1ns));
    }
};

/// The settings shared by all detectors of one comparison.
struct scoring_settings {
    duration interval;
    std::uint64_t warmup_count = 0;  ///< initial heartbeats whose timeouts are not scored
    duration announced_interval{};   ///< default for heartbeats that announce no interval
};

/// Runs one detector over a trace, with the same calls as the engine, and accumulates its score. Not
/// thread-safe.
class scorer {
public:
    /// Throws std::invalid_argument if `detector` is not a valid spec.
    scorer(std::string_view detector, const scoring_settings& settings)
        : settings_{settings}, spec_{detector, settings.interval} {}
    scorer(const scorer&) = delete;  // `detector_` points to `spec_` and `window_`
    scorer& operator=(const scorer&) = delete;

    /// Feeds `batch` to the detector. Calls `handle_gap(heartbeat, forecast)` for each scored gap, with the
    /// forecast in effect during that gap.
    void process_batch(std::span<const heartbeat> batch, const auto& handle_gap) {
        for (const heartbeat& sample : batch) {
            const bool is_scorable = sample.kind == gap_kind::normal || sample.kind == gap_kind::unsampled;
            const bool is_mistake = is_scorable && sample.gap > forecast_.suspect_after;
            if (heartbeat_count_++ > settings_.warmup_count && is_scorable) {
                record_gap(sample.gap, is_mistake);
                handle_gap(sample, forecast_);
            }
            const duration announced_interval =
                sample.announced_interval > 0ns ? sample.announced_interval : settings_.announced_interval;
            const detect::heartbeat_arrival heartbeat{
                sample.arrival_time - std::exchange(last_arrival_time_, sample.arrival_time),
                sample.sequence_delta, sample.kind == gap_kind::normal, is_mistake, announced_interval};
            forecast_ = sample.kind == gap_kind::first ? detector_.restart() : detector_.observe(heartbeat);
            if (announced_interval > 0ns) forecast_ = forecast_.respecting(announced_interval);
        }
    }

    void process_batch(std::span<const heartbeat> batch) {
        process_batch(batch, [](const heartbeat&, const detect::forecast&) {});
    }

    /// Returns and resets the score. The detector's state is kept.
    score take_score() noexcept { return std::exchange(score_, {}); }

    [[nodiscard]] const detect::forecast& get_forecast() const noexcept { return forecast_; }

private:
    void record_gap(duration gap, bool is_mistake) noexcept {
        assert(gap >= 0ns);
        const duration timeout = forecast_.suspect_after;
        ++score_.gap_count;
        score_.observed_duration += gap;
        score_.timeout_sum += to_real(timeout);
        score_.max_timeout = std::max(score_.max_timeout, timeout);
        if (!is_mistake) return;
        ++score_.mistake_count;
        score_.mistake_duration += gap - timeout;
    }

    scoring_settings settings_;
    detect::spec spec_;
    std::vector<std::uint32_t> window_ = std::vector<std::uint32_t>(spec_.window());
    detect::detector detector_{spec_, window_};
    detect::forecast forecast_{};
    duration last_arrival_time_{};
    std::uint64_t heartbeat_count_ = 0;
    score score_;
};

}  // namespace systole::trace
