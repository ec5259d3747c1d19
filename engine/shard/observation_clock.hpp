#pragma once

#include <algorithm>

#include "engine/net/read_horizon.hpp"
#include "engine/shm/layout.hpp"

namespace systole {

/// Clock for peer timeouts. It advances only while this shard could have received packets.
///
///     observed time = read horizon - unobserved time, and never decreases
///
/// The read horizon is the time up to which the RX queue has been read, so a heartbeat that is still queued
/// cannot be overdue. Unobserved time accumulates from three sources:
///
/// - A stall: a step begins at least `stall_threshold_` (a quarter of the shortest heartbeat interval) after
///   it was due, or a queue that feeds this shard has not been polled for that long.
/// - RX drops on this host, which slow the clock by an amount that depends on the loss ratio.
/// - A link that is down, which stops the clock.
///
/// All peer deadlines are in observed time, so one addition postpones all of them and resets none. Part of
/// every stall counts as observed, and only total loss stops the clock, so neither can hide a crash for ever.
///
/// The clock publishes itself in shm::shard_progress and renews the lease there. If it cannot observe for
/// longer than `max_blind_time_` (3.5 intervals), that is a local outage, and readers report `unknown` for
/// peers that have no verdict against them.
///
/// Poll thread only. Each step calls begin_step(), processes the burst, calls finish_step(), and only then
/// handles timeouts.
class observation_clock {
public:
    /// `block` must outlive the clock. `queue_depth` is the maximum number of packets queued in the driver.
    observation_clock(shm::shard_block& block, std::size_t queue_depth, instant now) noexcept;

    /// Call before the first step, so that the start-up time does not count as a stall.
    void start(instant now) noexcept;

    /// Derives the thresholds from the shard's shortest heartbeat interval, or duration::max() without peers.
    void set_min_interval(duration min_interval) noexcept;

    /// Whether the step at `now` must query the link's health, which is too expensive for every step.
    [[nodiscard]] bool should_query_health(instant now) const noexcept {
        return now - last_health_time_ >= health_period_ || now - next_step_time_ >= stall_threshold_;
    }

    /// Accounts for stalls before `now`, and for the drops and link state that `burst` reports.
    void begin_step(instant now, const net::rx_burst& burst) noexcept {
        if (now - next_step_time_ >= stall_threshold_) [[unlikely]]
            record_stall(now);
        next_step_time_ = now;
        if (burst.progress && now - burst.progress->last_poll_time >= stall_threshold_) [[unlikely]]
            record_unread_queue(now, burst.progress->last_poll_time);
        if (burst.health) [[unlikely]]
            record_health(now, *burst.health);
    }

    /// Advances observed time past `burst`, whose packets have been processed. `now` is that of begin_step().
    void finish_step(instant now, const net::rx_burst& burst) noexcept {
        received_count_ += burst.datagrams.size();
        const bool is_outage = now - last_healthy_time_ > max_blind_time_;
        if (is_outage != is_outage_) [[unlikely]]
            record_outage(is_outage);
        horizon_.update(now, burst);
        observed_time_ = to_observed_time(horizon_.get());
        if (clock_rate_ > 0.25) last_healthy_time_ = horizon_.get();
        if (now >= next_publish_time_) publish_progress(now);
    }

    /// Declares a sleep until `wake_time`, which then does not count as a stall.
    void set_wake_time(instant wake_time) noexcept { next_step_time_ = wake_time; }

    /// Returns the latest wake-up time that both renews the lease and meets `deadline`, which may be max().
    [[nodiscard]] instant compute_wake_time(observed_instant deadline, instant now) const noexcept {
        const instant periodic_wake_time = now + std::min(stall_threshold_, shm::lease_length / 4);
        if (deadline == observed_instant::max()) return periodic_wake_time;
        return std::min(periodic_wake_time, instant{deadline.time_since_epoch() + unobserved_time_});
    }

    /// The longest time between polls of a driver that cannot wake the thread when a packet arrives.
    [[nodiscard]] duration get_max_poll_interval() const noexcept {
        return std::min<duration>(stall_threshold_ / 4, 10ms);
    }

    [[nodiscard]] observed_instant get_observed_time() const noexcept { return observed_time_; }

    /// Every packet that arrived before this time has been processed.
    [[nodiscard]] instant get_horizon() const noexcept { return horizon_.get(); }

    /// Converts `arrival_time`. A time within an unobserved period maps to the end of that period.
    [[nodiscard]] observed_instant to_observed_time(instant arrival_time) const noexcept {
        return std::max(observed_time_, observed_instant{arrival_time.time_since_epoch() - unobserved_time_});
    }

    /// Returns the timestamp of `datagram`. Without one it returns `now` or, if the packet may have waited in
    /// a backlog, `estimated_time` clamped to between the horizon and `now`.
    [[nodiscard]] instant get_arrival_time(const net::rx_datagram& datagram, instant estimated_time,
                                           instant now) const noexcept {
        if (datagram.timestamp != net::no_timestamp) return std::min(datagram.timestamp, now);
        return now - horizon_.get() < stall_threshold_ ? now
                                                       : std::clamp(estimated_time, horizon_.get(), now);
    }

    /// Whether this host has dropped packets, or lost its link, since `start_time`.
    [[nodiscard]] bool has_loss_since(observed_instant start_time) const noexcept {
        return last_loss_time_ >= start_time;
    }

    /// The time of the last health report that showed drops and no received packet.
    [[nodiscard]] instant get_last_total_loss_time() const noexcept { return last_total_loss_time_; }

    /// Whether no packet has been received since such a report.
    [[nodiscard]] bool is_total_loss() const noexcept { return is_total_loss_ && received_count_ == 0; }

    /// Whether one of this host's several links is down, which may explain the silence of some peers.
    [[nodiscard]] bool has_dead_link() const noexcept { return counters_->has_dead_link.get(); }

private:
    void record_stall(instant now) noexcept;
    void record_unread_queue(instant now, instant last_poll_time) noexcept;
    void record_health(instant now, net::link_health health) noexcept;
    void record_outage(bool is_outage) noexcept;
    void publish_progress(instant now) noexcept;

    shm::shard_progress* progress_;
    shm::shard_counters* counters_;

    duration stall_threshold_{};
    duration max_blind_time_{};
    duration health_period_{};

    instant next_step_time_;  // when the next step is due
    instant stall_end_time_;
    net::read_horizon horizon_;
    instant last_healthy_time_;
    instant next_publish_time_;
    duration unobserved_time_{};
    observed_instant observed_time_;
    observed_instant last_loss_time_ = observed_instant::min();
    double clock_rate_ = 1;       // observed time per real time; below 1 while this host drops packets
    instant loss_hold_deadline_;  // a reduced rate holds until then, unless packets arrive without drops
    instant last_total_loss_time_;
    bool is_total_loss_ = false;
    bool is_outage_ = false;

    // The values at the last health report.
    instant last_health_time_;
    duration unobserved_time_at_last_health_{};
    std::uint64_t lost_count_ = 0;
    std::uint64_t received_count_ = 0;  // since that report
};

}  // namespace systole
