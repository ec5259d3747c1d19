#pragma once

#include <deque>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/event.hpp"
#include "client/reading.hpp"

namespace systole::client {

/// Generates the crossing and recovery events for one reader's thresholds, without help from the engine.
///
/// An `alive` peer crosses no threshold, so a peer is tracked only after a transition to a worse state. Its
/// level curve gives the silence at which it reaches its next threshold, and a timer is set for that time.
/// Timers use the shard's observation clock, so none expires while the engine is frozen or blind.
///
/// Only one thread at a time may use a tracker.
class threshold_tracker {
public:
    static constexpr std::size_t max_thresholds = 64;

    /// Queues crossings for the peers that are already above a threshold. The mapping of `segment` must stay
    /// valid until `switch_segment` or destruction. Throws `client_error` with EINVAL if there are more than
    /// `max_thresholds` values or one is not in (0, 1e6].
    threshold_tracker(std::span<const double> thresholds, const shm::segment& segment, instant now);

    /// Switches to the `segment` of a restarted engine; the old one must still be mapped. Crossed thresholds
    /// carry over by peer name, and recover when the new engine reports the peer `alive`.
    void switch_segment(const shm::segment& segment);

    /// Call it for every event from the follower.
    void handle_transition(const event& transition, instant now);

    /// Returns whether `poll` may have an event. It reads no clock.
    [[nodiscard]] bool has_work() const noexcept;

    /// Returns true after storing the next crossing or recovery in `out`.
    bool poll(event& out, instant now);

    /// Returns an estimate of when the next timer expires, or `instant::max()` if none can.
    [[nodiscard]] instant get_next_poll_time(instant now) const noexcept;

private:
    struct tracked_peer {
        std::uint32_t generation = 0;
        std::uint32_t crossed_count = 0;  // the peer has crossed thresholds_[0, crossed_count)
        observed_instant timer_deadline;
    };

    using timer_entry = std::pair<observed_instant, shm::slot_id>;
    using timer_heap = std::priority_queue<timer_entry, std::vector<timer_entry>, std::greater<>>;

    [[nodiscard]] bool is_due(std::size_t shard_index) const noexcept;
    tracked_peer& track_peer(shm::slot_id slot, std::uint32_t generation);
    /// Updates `peer.crossed_count` from the table, and sets the timer for the next threshold.
    void evaluate_peer(shm::slot_id slot, tracked_peer& peer, instant now);
    /// Queues a copy of `peer_event` for each threshold between the old and the new count.
    void set_crossed_count(tracked_peer& peer, std::size_t crossed_count, event peer_event);
    [[nodiscard]] std::size_t count_reached_thresholds(double level) const noexcept;

    std::vector<double> thresholds_;  // sorted and unique
    shm::segment segment_;
    std::unordered_map<shm::slot_id, tracked_peer> peers_;
    std::unordered_map<std::string, std::uint32_t> inherited_counts_;  // by name, from earlier engine runs
    std::vector<timer_heap> timers_;                                   // one heap per shard
    std::deque<event> pending_events_;
};

}  // namespace systole::client
