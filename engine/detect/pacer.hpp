#pragma once

#include <cassert>

#include "ewma.hpp"

namespace systole::detect {

/// Schedules a sender's heartbeats, as in TigerBeetle. A signal is a heartbeat or a work message that counts
/// as one. Work shortens the gaps, so the receiver detects the crash of a busy sender sooner.
///
/// The pacer runs the receiver's `ewma` on its own signals, and requests a heartbeat whenever the sender
/// would otherwise be late. When work stops, each gap is therefore 10% longer than the last, up to `idle`,
/// and none exceeds the receiver's timeout. Only one thread at a time may use a pacer.
class pacer {
public:
    struct settings {
        duration idle = 500ms;  ///< maximum gap between heartbeats
        duration busy = 100ms;  ///< minimum gap between work messages that count as signals
        sample_bounds samples{busy / 2, 4 * idle};  ///< `min_sample` must not exceed `max_sample`
    };

    pacer(const settings& pacer_settings, instant now) noexcept
        : settings_{pacer_settings},
          average_{pacer_settings.samples.max_sample},
          last_signal_time_{now},
          last_work_time_{now},
          last_heartbeat_time_{now} {
        assert(settings_.samples.min_sample <= settings_.samples.max_sample);
    }

    /// Call it for each work message sent at `now`. Returns whether the receiver should count it as a signal.
    bool on_work(instant now) noexcept {
        return now - last_work_time_ > settings_.busy && record_signal(last_work_time_, now);
    }

    /// Call it periodically or at `get_next_heartbeat_time()`. Returns whether to send a heartbeat at `now`.
    ///
    /// Every heartbeat restarts the idle timer. Otherwise idle heartbeats would interleave with those sent to
    /// avoid lateness, and hold the average at `idle / 2`.
    bool on_tick(instant now) noexcept {
        return now >= get_next_heartbeat_time() && record_signal(last_heartbeat_time_, now);
    }

    [[nodiscard]] instant get_next_heartbeat_time() const noexcept {
        return std::min(last_heartbeat_time_ + settings_.idle,
                        last_signal_time_ + ewma::compute_late_after(average_)) +
               1ns;
    }

    /// Returns the maximum gap after the last signal, to be sent with that signal. A caller that calls
    /// `on_tick` periodically must add its period.
    [[nodiscard]] duration promise() const noexcept { return get_next_heartbeat_time() - last_signal_time_; }
    [[nodiscard]] duration get_average() const noexcept { return average_; }

    /// The same rule for a sender that only counts work, such as a daemon that sends for another process.
    /// Returns the next gap, at most `idle_interval`, after a `gap` with `work_count` units of work. Under
    /// load it converges to `busy_interval`. The sender uses exactly the gap that it promised, so any
    /// lateness that the receiver measures is network delay.
    static duration compute_next_gap(duration gap, std::uint32_t work_count, duration busy_interval,
                                     duration idle_interval) noexcept {
        const duration sample = work_count > 0 ? gap / work_count : ewma::compute_late_after(gap);
        return std::min(ewma::update_average(
                            gap, std::max(sample, std::min(busy_interval, ewma::compute_late_after(gap)))),
                        idle_interval);
    }

private:
    /// Updates the average and sets `last_time` to `now`. Always returns true.
    bool record_signal(instant& last_time, instant now) noexcept {
        average_ = ewma::update_average(average_, settings_.samples.clamp(now - last_signal_time_));
        last_time = last_signal_time_ = now;
        return true;
    }

    settings settings_;
    duration average_;
    instant last_signal_time_;
    instant last_work_time_;
    instant last_heartbeat_time_;
};

}  // namespace systole::detect
