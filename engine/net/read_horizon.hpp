#pragma once

#include <algorithm>

#include "engine/net/datagram.hpp"

namespace systole::net {

/// Tracks an RX queue's read horizon: every packet that arrived before it has been read. Single-threaded.
class read_horizon {
public:
    /// `queue_depth` is the maximum number of packets that the queue can hold.
    explicit read_horizon(std::size_t queue_depth, instant start_time = {}) noexcept
        : queue_depth_{queue_depth}, horizon_time_{start_time} {}

    [[nodiscard]] instant get() const noexcept { return horizon_time_; }
    void advance_to(instant time) noexcept { horizon_time_ = std::max(horizon_time_, time); }

    /// Advances the horizon past `burst`. `now` must have been read before `burst` was received.
    void update(instant now, const rx_burst& burst) noexcept {
        if (burst.progress) {
            advance_to(std::min(burst.progress->complete_time, now));
        } else if (burst.is_drained) [[likely]] {
            horizon_time_ = now;
            max_queued_before_mark_ = 0;
        } else {
            update_from_backlog(now, burst);
        }
    }

private:
    // A queue that never drains is still FIFO. The last packet's timestamp is a horizon, and so is
    // `mark_time_` once `queue_depth_` packets have been read after it.
    void update_from_backlog(instant now, const rx_burst& burst) noexcept {
        if (max_queued_before_mark_ == 0) {
            mark_time_ = now;
            max_queued_before_mark_ = queue_depth_;
        }
        max_queued_before_mark_ -= std::min(max_queued_before_mark_, burst.datagrams.size());
        if (max_queued_before_mark_ == 0) advance_to(mark_time_);
        if (!burst.datagrams.empty()) advance_to(std::min(burst.datagrams.back().timestamp, now));
    }

    std::size_t queue_depth_;
    std::size_t max_queued_before_mark_ = 0;  // upper bound on the unread packets older than `mark_time_`
    instant mark_time_;
    instant horizon_time_;
};

}  // namespace systole::net
