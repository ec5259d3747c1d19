#include "client/threshold_tracker.hpp"

#include <cassert>

#include "client/attachment.hpp"
#include "engine/shm/name_index.hpp"

namespace systole::client {
namespace {

constexpr duration min_timer_delay = 20us;
constexpr duration min_sleep_duration = 200us;

/// Compensates for the record's float precision: a threshold equal to the engine's must fire with `suspect`.
constexpr double rounding_tolerance = 1.0001;

bool is_overdue(peer_state state) noexcept {
    return state == peer_state::late || state == peer_state::suspect;
}

}  // namespace

threshold_tracker::threshold_tracker(std::span<const double> thresholds, const shm::segment& segment,
                                     instant now)
    : thresholds_{thresholds.begin(), thresholds.end()}, segment_{segment}, timers_(segment.shards.size()) {
    if (thresholds.size() > max_thresholds)
        throw client_error{EINVAL, std::to_string(thresholds.size()) +
                                       " thresholds exceed a follower's limit of " +
                                       std::to_string(max_thresholds)};
    if (!std::ranges::all_of(thresholds, [](double threshold) { return threshold > 0 && threshold <= 1e6; }))
        throw client_error{EINVAL, "each threshold must be greater than 0 and at most 1000000"};
    std::ranges::sort(thresholds_);
    thresholds_.erase(std::ranges::unique(thresholds_).begin(), thresholds_.end());

    for (std::uint32_t slot = 0; slot < segment_.records.size(); ++slot) {
        const shm::peer_record& record = segment_.records[slot];
        if (is_overdue(record.state.get()) || is_terminated(record.state.get()))
            evaluate_peer(shm::slot_id{slot}, track_peer(shm::slot_id{slot}, record.generation.get()), now);
    }
}

void threshold_tracker::switch_segment(const shm::segment& segment) {
    for (const auto& [slot, peer] : peers_) {
        const auto label = read_label(segment_, slot);
        if (peer.crossed_count > 0 && label)
            inherited_counts_[std::string{label->name.view()}] = peer.crossed_count;
    }
    peers_.clear();
    segment_ = segment;
    timers_.assign(segment.shards.size(), {});
}

threshold_tracker::tracked_peer& threshold_tracker::track_peer(shm::slot_id slot, std::uint32_t generation) {
    tracked_peer& peer = peers_[slot];
    if (peer.generation == generation) return peer;
    peer = {generation};
    if (const auto label = inherited_counts_.empty() ? std::nullopt : read_label(segment_, slot)) {
        if (const auto inherited_entry = inherited_counts_.extract(std::string{label->name.view()}))
            peer.crossed_count = inherited_entry.mapped();
    }
    return peer;
}

void threshold_tracker::handle_transition(const event& transition, instant now) {
    const shm::slot_id slot = transition.slot;
    if (transition.reason == state_reason::removed) peers_.erase(slot);
    if (transition.is_lapped || transition.to == peer_state::unknown) return;
    assert(transition.threshold == 0 && static_cast<std::size_t>(slot) < segment_.records.size());
    tracked_peer& peer = track_peer(slot, transition.generation);
    event peer_event = transition;
    if (transition.to == peer_state::alive) {
        set_crossed_count(peer, 0, peer_event);
        if (peer.timer_deadline <= segment_.get_shard(slot).progress.observed_time.get()) peers_.erase(slot);
        return;
    }
    // A lagging reader may find the peer already recovered in the table. The transition still proves that the
    // level reached its value at the timeout.
    if (transition.to != peer_state::late) {
        const reading peer_reading = read_peer(segment_, slot, now);
        peer_event.level = peer_reading.compute_level(shm::to_duration(peer_reading.suspect_after));
        const std::size_t reached_count =
            is_terminated(transition.to) ? thresholds_.size() : count_reached_thresholds(peer_event.level);
        set_crossed_count(peer, std::max<std::size_t>(reached_count, peer.crossed_count), peer_event);
    }
    evaluate_peer(slot, peer, now);
}

void threshold_tracker::evaluate_peer(shm::slot_id slot, tracked_peer& peer, instant now) {
    const shm::shard_block& shard = segment_.get_shard(slot);
    const observed_instant observed_time = shard.progress.observed_time.get();
    const reading peer_reading = read_peer(segment_, slot, now);
    if (peer_reading.generation != peer.generation) return;
    const event peer_event{.to = peer_reading.state,
                           .reason = peer_reading.reason,
                           .slot = slot,
                           .generation = peer.generation,
                           .time = now,
                           .level = peer_reading.get_level()};
    if (is_terminated(peer_reading.state)) return set_crossed_count(peer, thresholds_.size(), peer_event);
    if (!is_overdue(peer_reading.recorded_state)) return;
    // The count of a `late` peer may fall, since a lapped reader may have missed a heartbeat's transition.
    // The count of a `suspect` peer may not.
    if (is_overdue(peer_reading.state)) {
        const std::size_t min_count = peer_reading.state == peer_state::suspect ? peer.crossed_count : 0;
        set_crossed_count(peer, std::max(count_reached_thresholds(peer_event.level), min_count), peer_event);
    }
    if (peer.crossed_count == thresholds_.size()) return;
    const duration remaining_silence =
        peer_reading.curve.compute_silence(thresholds_[peer.crossed_count]) - peer_reading.silence;
    const observed_instant deadline = observed_time + std::max(remaining_silence, min_timer_delay);
    // If an earlier timer is pending, it reschedules the peer. So a flapping peer does not fill the heap.
    if (peer.timer_deadline > observed_time && peer.timer_deadline <= deadline) return;
    peer.timer_deadline = deadline;
    timers_[static_cast<std::size_t>(&shard - segment_.shards.data())].emplace(deadline, slot);
}

std::size_t threshold_tracker::count_reached_thresholds(double level) const noexcept {
    return static_cast<std::size_t>(std::ranges::upper_bound(thresholds_, level * rounding_tolerance) -
                                    thresholds_.begin());
}

void threshold_tracker::set_crossed_count(tracked_peer& peer, std::size_t crossed_count, event peer_event) {
    assert(crossed_count <= thresholds_.size() && peer.crossed_count <= thresholds_.size());
    peer_event.from = peer_event.to;
    peer_event.is_recovery = crossed_count < peer.crossed_count;
    while (peer.crossed_count != crossed_count) {
        peer_event.threshold =
            thresholds_[peer_event.is_recovery ? --peer.crossed_count : peer.crossed_count++];
        pending_events_.push_back(peer_event);
    }
}

bool threshold_tracker::is_due(std::size_t shard_index) const noexcept {
    return !timers_[shard_index].empty() &&
           timers_[shard_index].top().first <= segment_.shards[shard_index].progress.observed_time.get();
}

bool threshold_tracker::has_work() const noexcept {
    for (std::size_t shard_index = 0; shard_index < timers_.size(); ++shard_index) {
        if (is_due(shard_index)) return true;
    }
    return !pending_events_.empty();
}

bool threshold_tracker::poll(event& out, instant now) {
    for (std::size_t shard_index = 0; shard_index < timers_.size(); ++shard_index) {
        timer_heap& heap = timers_[shard_index];
        while (pending_events_.empty() && is_due(shard_index)) {
            const auto [deadline, slot] = heap.top();
            heap.pop();
            const auto peer = peers_.find(slot);
            if (peer == peers_.end() || peer->second.timer_deadline != deadline) continue;
            evaluate_peer(slot, peer->second, now);
            if (peer->second.crossed_count == 0 && peer->second.timer_deadline == deadline)
                peers_.erase(peer);
        }
    }
    if (pending_events_.empty()) return false;
    out = pending_events_.front();
    pending_events_.pop_front();
    return true;
}

instant threshold_tracker::get_next_poll_time(instant now) const noexcept {
    instant earliest_time = instant::max();
    for (std::size_t shard_index = 0; shard_index < timers_.size(); ++shard_index) {
        const shm::shard_block& shard = segment_.shards[shard_index];
        // Skip a blind or stopped shard: its clock does not advance, and the follower already polls it.
        if (timers_[shard_index].empty() ||
            now - shard.progress.last_healthy_time.get() > shard.progress.max_blind_time.get())
            continue;
        const instant deadline{timers_[shard_index].top().first.time_since_epoch() +
                               shard.progress.unobserved_time.get()};
        earliest_time = std::min(earliest_time, std::max(deadline, now + min_sleep_duration));
    }
    return earliest_time;
}

}  // namespace systole::client
