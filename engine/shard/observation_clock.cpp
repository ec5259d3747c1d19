#include "engine/shard/observation_clock.hpp"

#include <cassert>
#include <cmath>
#include <utility>

namespace systole {
namespace {

/// Returns the rate of observed time while this host drops `loss_ratio` of its packets. It keeps the
/// probability of three consecutive local drops at 10^-9 per timeout: the rate is 1 up to a ratio of 0.001,
/// 1/3 at 0.1 and 0 at 1. Light loss therefore cannot hide a crash.
double compute_clock_rate(double loss_ratio) noexcept {
    assert(loss_ratio > 0 && loss_ratio <= 1);
    return std::min(1.0, -std::log10(loss_ratio) / 3);
}

}  // namespace

observation_clock::observation_clock(shm::shard_block& block, std::size_t queue_depth, instant now) noexcept
    : progress_{&block.progress}, counters_{&block.counters}, horizon_{queue_depth} {
    set_min_interval(duration::max());
    start(now);
}

void observation_clock::start(instant now) noexcept {
    next_step_time_ = stall_end_time_ = last_healthy_time_ = last_health_time_ = now;
    horizon_.advance_to(now);
    observed_time_ = to_observed_time(now);
    publish_progress(now);
}

void observation_clock::set_min_interval(duration min_interval) noexcept {
    assert(min_interval > 0ns);
    const duration interval = min_interval == duration::max() ? 1s : min_interval;
    stall_threshold_ = interval / 4;
    max_blind_time_ = interval * 7 / 2;
    health_period_ = std::clamp<duration>(stall_threshold_, 250us, 100ms);
    progress_->max_blind_time.set(max_blind_time_);
}

void observation_clock::record_stall(instant now) noexcept {
    const duration stall_duration = now - next_step_time_;
    assert(stall_duration >= stall_threshold_);
    stall_end_time_ = now;
    // Part of the stall still counts, or a shard that stalls in every step would never suspect any peer.
    unobserved_time_ += stall_duration - stall_threshold_ / 8;
    counters_->stall_count.add(1);
    counters_->max_stall_duration.set(std::max(counters_->max_stall_duration.get(), stall_duration));
}

// Another shard has stalled while it owns a queue that feeds this one. The stall is still in progress, so
// each step adds the part since the previous step.
void observation_clock::record_unread_queue(instant now, instant last_poll_time) noexcept {
    if (last_poll_time > stall_end_time_) counters_->stall_count.add(1);
    unobserved_time_ +=
        now - std::max(last_poll_time + stall_threshold_ / 8, std::exchange(stall_end_time_, now));
}

// RX drops are reported late. Add the affected time to `unobserved_time_`; the clock is monotonic, so it
// pauses until real time catches up.
void observation_clock::record_health(instant now, net::link_health health) noexcept {
    const std::uint64_t lost_count = health.rx_drop_count - std::min(lost_count_, health.rx_drop_count);
    if (!health.is_up || lost_count > 0) {
        const double loss_ratio =
            health.is_up ? static_cast<double>(lost_count) / static_cast<double>(lost_count + received_count_)
                         : 1;
        clock_rate_ = compute_clock_rate(loss_ratio);
        last_loss_time_ = to_observed_time(now);
        loss_hold_deadline_ = now + 5 * stall_threshold_;
        counters_->lost_count.add(lost_count);
    } else if (received_count_ > 0 || now > loss_hold_deadline_) {
        // A period without packets does not show that the loss has ended, so the reduced rate is held.
        clock_rate_ = 1;
    }
    if (lost_count > 0 || received_count_ > 0) is_total_loss_ = received_count_ == 0;
    if (lost_count > 0 && received_count_ == 0) last_total_loss_time_ = now;
    duration counted_time =
        std::max(now - last_health_time_ - (unobserved_time_ - unobserved_time_at_last_health_), 0ns);
    // Drops found at the end of a stall are attributed to the stall, so the time before it still counts.
    if (stall_end_time_ == now && health.is_up) counted_time = std::min(counted_time, stall_threshold_ / 8);
    unobserved_time_ += from_real(to_real(counted_time) * (1 - clock_rate_));
    counters_->is_link_down.set(!health.is_up);
    counters_->has_dead_link.set(health.has_down_link);
    counters_->timestamp_source.set(health.rx_timestamp_source);
    last_health_time_ = now;
    unobserved_time_at_last_health_ = unobserved_time_;
    lost_count_ = health.rx_drop_count;
    received_count_ = 0;
}

void observation_clock::record_outage(bool is_outage) noexcept {
    is_outage_ = is_outage;
    if (is_outage) counters_->outage_count.add(1);
}

// Rate-limited: a store in every step would bounce the cache line between the readers and the poll thread.
void observation_clock::publish_progress(instant now) noexcept {
    progress_->observed_time.set(observed_time_);
    progress_->unobserved_time.set(unobserved_time_);
    progress_->last_healthy_time.set(last_healthy_time_);
    progress_->lease_deadline.set(now + shm::lease_length);
    next_publish_time_ = now + std::min<duration>(stall_threshold_ / 4, 1ms);
}

}  // namespace systole
