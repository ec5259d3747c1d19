#pragma once

#include "client/attachment.hpp"
#include "client/follower.hpp"
#include "client/threshold_tracker.hpp"

namespace systole::client {

/// No event is available until the doorbell differs from `doorbell_count` or `deadline` passes.
struct wait_condition {
    std::uint32_t doorbell_count = 0;
    instant deadline;
};

/// A node's events, across restarts of its engine. It implements `systole_follower`.
///
/// It merges three sources, in this order of priority:
///
///  1. Crossings and recoveries from the `threshold_tracker`, if thresholds are set. The tracker is given
///     every transition, so its events directly follow the transition that caused them.
///  2. Transitions that the shards published, from `follower::poll_published`.
///  3. Transitions derived from the table and the current time, from `follower::poll_derived`.
///
/// A `follower` is bound to one segment. Once it has reported every peer `unknown` because the engine is
/// stale or stopped, the stream polls for a new segment. It then starts a new follower `from_unknown`, so the
/// reader gets the state of each peer of the new engine. Slots and generations are valid only within one run.
///
/// A reader can busy-poll with `poll`, block in `wait`, or sleep elsewhere on the `wait_condition` from
/// `poll_before_wait`. That function reads the doorbell before it polls, so no wakeup is lost.
///
/// Only one thread at a time may use a stream. The polling functions can throw only std::bad_alloc.
class event_stream {
public:
    explicit event_stream(attachment node,
                          follower::start_mode initial_state = follower::start_mode::from_now)
        : node_{std::move(node)}, follower_{node_.get_segment(), initial_state, monotonic_now()} {}

    /// Replaces the thresholds and forgets earlier crossings; an empty span removes them. Throws
    /// `client_error` as `threshold_tracker` does, and then keeps the previous thresholds.
    void set_thresholds(std::span<const double> thresholds);

    /// Returns true after storing the next event in `out`. It never blocks, and makes no system call while
    /// the engine runs.
    bool poll(event& out) {
        if (thresholds_) return poll_crossing(out) || track_transition(poll_transition(out), out);
        return poll_transition(out);
    }

    /// Like `poll`, but if it returns false, `condition` holds what the caller must wait for.
    bool poll_before_wait(event& out, wait_condition& condition);

    /// Blocks until it can store an event in `out`. Returns false at `deadline`, or if a signal handler ran.
    bool wait(event& out, instant deadline);

    /// Returns the attachment to the engine run that produced the last event.
    [[nodiscard]] const attachment& get_attachment() const noexcept { return node_; }

    /// Returns the name of the peer of `peer_event`; empty if it has no peer or its slot has been reused.
    [[nodiscard]] shm::name_text get_peer_name(const event& peer_event) const noexcept;

private:
    bool poll_transition(event& out) { return follower_.poll_published(out) || poll_table(out); }
    bool poll_crossing(event& out) {
        return thresholds_ && thresholds_->has_work() && thresholds_->poll(out, monotonic_now());
    }
    bool poll_table(event& out);
    bool scan_table(event& out, instant now);
    bool track_transition(bool has_event, const event& transition);

    attachment node_;
    follower follower_;
    std::unique_ptr<threshold_tracker> thresholds_;
    timespec last_idle_tick_{};  // the last coarse clock value at which the table had no event
};

}  // namespace systole::client
