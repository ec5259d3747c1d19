#include "client/follower.hpp"

#include <cassert>
#include <utility>

namespace systole::client {
namespace {

constexpr duration min_scan_interval = 2ms;
constexpr duration scan_interval_per_slot = 200ns;  // about 20 times the cost of scanning a slot
constexpr duration engine_gone_poll_interval = 10ms;

}  // namespace

follower::follower(const shm::segment& segment, start_mode mode, instant now)
    : segment_{segment}, last_reported_(segment.records.size()), shards_(segment.shards.size()) {
    for (std::size_t shard_index = 0; shard_index < shards_.size(); ++shard_index) {
        shards_[shard_index] = {.cursor = segment_.shards[shard_index].transitions.get_head(),
                                .is_catching_up = true};
    }
    for (event discarded_event; mode == start_mode::from_now && poll_derived(now, discarded_event);) {
    }
}

bool follower::poll_published(event& out) noexcept {
    for (std::size_t remaining_count = shards_.size(); remaining_count > 0; --remaining_count) {
        if (++current_shard_index_ == shards_.size()) current_shard_index_ = 0;
        shard_state& tracking = shards_[current_shard_index_];
        shm::transition transition{};
        while (!tracking.is_catching_up) {
            const auto result =
                segment_.shards[current_shard_index_].transitions.read(tracking.cursor, transition);
            if (result == shm::ring_result::empty) break;
            if (result == shm::ring_result::overrun) {
                tracking = {.cursor = tracking.cursor, .is_catching_up = true};
                out = {.is_lapped = true};
                return true;
            }
            if (static_cast<std::size_t>(transition.slot) >= last_reported_.size() ||
                !is_valid_state(transition.to, transition.reason))
                continue;
            reported_state& peer = last_reported_[static_cast<std::size_t>(transition.slot)];
            // Skip a transition that a catch-up scan has already covered.
            if (static_cast<std::int32_t>(transition.transition_count - peer.transition_count) <= 0) continue;
            peer.transition_count = transition.transition_count;
            if (transition.to == peer.state && transition.reason != state_reason::restarted &&
                transition.reason != state_reason::removed)
                continue;
            out = {false,           std::exchange(peer.state, transition.to),
                   transition.to,   transition.reason,
                   transition.slot, transition.generation,
                   transition.time};
            tracking.is_engine_gone = false;
            return true;
        }
    }
    return false;
}

bool follower::poll_derived(instant now, event& out) noexcept {
    for (std::size_t shard_index = 0; shard_index < shards_.size(); ++shard_index) {
        shard_state& tracking = shards_[shard_index];
        if (!tracking.is_scanning) {
            const bool is_engine_gone =
                get_engine_state(segment_, segment_.shards[shard_index], now) != engine_state::running;
            if (is_engine_gone && tracking.is_engine_gone) {
                tracking.next_scan_time = now + engine_gone_poll_interval;
                continue;
            }
            const bool may_be_blind =
                tracking.needs_rescan || tracking.is_engine_gone || now >= get_blind_deadline(shard_index);
            if (!tracking.is_catching_up && !is_engine_gone &&
                !(may_be_blind && now >= tracking.next_scan_time))
                continue;
            tracking = {.cursor = tracking.cursor,
                        .is_scanning = true,
                        .is_catching_up = tracking.is_catching_up,
                        .is_engine_gone = is_engine_gone};
        }
        if (scan_shard(shard_index, now, out)) return true;
        tracking.is_scanning = tracking.is_catching_up = false;
        tracking.next_scan_time =
            now +
            std::max<duration>(min_scan_interval, segment_.geometry.slots_per_shard * scan_interval_per_slot);
    }
    return false;
}

bool follower::scan_shard(std::size_t shard_index, instant now, event& out) noexcept {
    shard_state& tracking = shards_[shard_index];
    assert(tracking.is_scanning);
    while (tracking.scan_index < segment_.geometry.slots_per_shard) {
        const shm::slot_id slot = segment_.geometry.to_slot(shard_index, tracking.scan_index++);
        assert(static_cast<std::size_t>(slot) < last_reported_.size());
        reported_state& peer = last_reported_[static_cast<std::size_t>(slot)];
        if (segment_.get_record(slot).transition_count.get() == 0) continue;
        instant transition_time;
        const reading peer_reading = read_peer(segment_, slot, now, [&] {
            if (tracking.is_catching_up)
                transition_time = segment_.get_detail(slot).last_transition_time.get();
        });
        const bool is_overridden = peer_reading.state != peer_reading.recorded_state;
        const bool has_pending_events = !tracking.is_catching_up &&
                                        peer_reading.transition_count != peer.transition_count &&
                                        !peer_reading.is_engine_gone();
        tracking.is_engine_gone &= peer_reading.is_engine_gone() || peer_reading.generation == 0;
        tracking.needs_rescan |= is_overridden || has_pending_events;
        if (has_pending_events) continue;

        // Only the engine reports `late`. Until it does, the last reported state remains.
        const bool is_unconfirmed = is_overridden && peer_reading.state == peer_state::late;
        if (tracking.is_catching_up) peer.transition_count = peer_reading.transition_count;
        if (is_unconfirmed || peer_reading.state == peer.state) continue;
        const std::uint32_t generation = peer_reading.generation != 0
                                             ? peer_reading.generation
                                             : segment_.get_detail(slot).label.get().generation;
        out = {false,
               std::exchange(peer.state, peer_reading.state),
               peer_reading.state,
               peer_reading.reason,
               slot,
               generation,
               tracking.is_catching_up && !is_overridden ? transition_time : now};
        return true;
    }
    return false;
}

instant follower::get_blind_deadline(std::size_t shard_index) const noexcept {
    const shm::shard_progress& progress = segment_.shards[shard_index].progress;
    return std::min(progress.lease_deadline.get(),
                    progress.last_healthy_time.get() + progress.max_blind_time.get());
}

instant follower::get_next_poll_time() const noexcept {
    instant earliest_time = instant::max();
    for (std::size_t shard_index = 0; shard_index < shards_.size(); ++shard_index) {
        const shard_state& tracking = shards_[shard_index];
        earliest_time =
            std::min(earliest_time, tracking.needs_rescan || tracking.is_engine_gone
                                        ? tracking.next_scan_time
                                        : std::max(tracking.next_scan_time, get_blind_deadline(shard_index)));
    }
    return earliest_time;
}

bool follower::has_reported_engine_gone() const noexcept {
    return std::ranges::all_of(shards_, [](const shard_state& tracking) {
        return tracking.is_engine_gone && !tracking.is_scanning;
    });
}

}  // namespace systole::client
