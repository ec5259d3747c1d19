#pragma once

#include <algorithm>
#include <limits>

#include "engine/shm/layout.hpp"

// Computes a peer's verdict from its record and the reader's clock. These functions only read the segment, so
// any thread may call them.
namespace systole::client {

enum class engine_state : std::uint8_t { running, stale, stopped };

inline constexpr auto engine_state_names = std::to_array<std::string_view>({"running", "stale", "stopped"});

constexpr std::string_view get_name(engine_state state) noexcept {
    return lookup_name(engine_state_names, state);
}

inline engine_state get_engine_state(const shm::segment& segment, const shm::shard_block& shard,
                                     instant now) noexcept {
    if (segment.header->is_stopped.get()) return engine_state::stopped;
    return now < shard.progress.lease_deadline.get() ? engine_state::running : engine_state::stale;
}

/// Returns `running` if any shard is running.
inline engine_state get_engine_state(const shm::segment& segment, instant now) noexcept {
    engine_state best_state = engine_state::stopped;
    for (const shm::shard_block& shard : segment.shards)
        best_state = std::min(best_state, get_engine_state(segment, shard, now));
    return best_state;
}

/// A snapshot of one peer.
struct reading {
    peer_state state = peer_state::unknown;
    state_reason reason = state_reason::removed;
    /// The state in the record. `state` differs if the heartbeat is overdue or the engine is not running.
    peer_state recorded_state = peer_state::unknown;
    std::uint32_t generation = 0;
    std::uint32_t transition_count = 0;
    std::uint64_t heartbeat_count = 0;
    instant last_rx_time;
    duration silence{};  ///< measured on the shard's observation clock
    shm::compact_duration announced_interval{};
    shm::compact_duration late_after{};
    shm::compact_duration suspect_after{};
    detect::level_curve curve;

    /// Returns the suspicion level. It depends only on `silence`, so a frozen engine raises no level.
    [[nodiscard]] double get_level() const noexcept {
        return heartbeat_count == 0 && state == peer_state::unknown ? 0 : compute_level(silence);
    }

    /// Returns the level after `silence_duration`. It is in [0, FLT_MAX] even for a corrupt record.
    [[nodiscard]] double compute_level(duration silence_duration) const noexcept {
        const double level = curve.level_at(silence_duration);
        return level > 0 ? std::min<double>(level, std::numeric_limits<float>::max()) : 0;
    }

    [[nodiscard]] bool is_engine_gone() const noexcept {
        return reason == state_reason::engine_stale || reason == state_reason::engine_stopped;
    }
};

/// Updates an `alive` or `late` `peer` whose heartbeat is overdue at `now`. It becomes `late`, or `unknown`
/// if its shard was blind for half an interval. A recorded `late` stays until its timeout has also passed.
inline void classify_overdue(reading& peer, const shm::shard_progress& progress, instant now) noexcept {
    const duration elapsed = now - peer.last_rx_time;
    const bool is_engine_blind =
        peer.recorded_state == peer_state::alive
            ? elapsed - peer.silence >= peer.announced_interval / 2
            : elapsed >= peer.suspect_after &&
                  now - progress.last_healthy_time.get() >= peer.announced_interval / 2;
    peer.state = is_engine_blind ? peer_state::unknown : peer_state::late;
    peer.reason = is_engine_blind ? state_reason::blind : state_reason::overdue;
}

/// Returns the verdict on the peer in `slot`, which must be in range. Read `now` before the call. A record
/// that is invalid or stays locked reads as `unknown`. `load_extra_fields` runs inside the record's seqlock,
/// possibly several times, to load the `peer_detail` fields that the shard writes.
[[gnu::always_inline]] inline reading read_peer(const shm::segment& segment, shm::slot_id slot, instant now,
                                                const auto& load_extra_fields) noexcept {
    const shm::peer_record& record = segment.get_record(slot);
    reading peer;
    observed_instant last_rx_observed_time;
    const bool is_stable = record.lock.read([&] {
        peer.state = peer.recorded_state = record.state.get();
        peer.reason = record.reason.get();
        peer.generation = record.generation.get();
        peer.transition_count = record.transition_count.get();
        peer.heartbeat_count = record.heartbeat_count.get();
        peer.last_rx_time = shm::clamp_time(record.last_rx_time.get());
        last_rx_observed_time = shm::clamp_time(record.last_rx_observed_time.get());
        peer.announced_interval = record.announced_interval.get();
        peer.late_after = record.late_after.get();
        peer.suspect_after = record.suspect_after.get();
        peer.curve = {record.curve_shape.get(), record.curve_location.get(), record.curve_scale.get(),
                      record.curve_risk.get()};
        load_extra_fields();
    });
    const bool is_valid = is_stable && is_valid_state(peer.state, peer.reason);
    if (!is_valid) [[unlikely]] {
        peer = {.reason = state_reason::blind,
                .recorded_state = record.state.get(),
                .generation = record.generation.get(),
                .transition_count = record.transition_count.get()};
    }
    const shm::shard_block& shard = segment.get_shard(slot);
    // Silence during an announced grace period does not count.
    if (is_valid && peer.reason != state_reason::grace)
        peer.silence = std::max(shard.progress.observed_time.get() - last_rx_observed_time, 0ns);

    if (const engine_state engine = get_engine_state(segment, shard, now); engine != engine_state::running)
        [[unlikely]] {
        peer.state = peer_state::unknown;
        peer.reason =
            engine == engine_state::stale ? state_reason::engine_stale : state_reason::engine_stopped;
    } else if (peer.state == peer_state::alive || peer.state == peer_state::late) {
        if (now - peer.last_rx_time >= peer.late_after) [[unlikely]]
            classify_overdue(peer, shard.progress, now);
    } else if (is_failed(peer.state)) {
        // The verdict may be newer than the shard's published `observed_time`, or may not come from a
        // timeout. Report at least the timeout, so that the level agrees with the state.
        peer.silence =
            std::max(peer.silence, std::chrono::ceil<duration>(shm::clamp_time(peer.suspect_after)));
    }
    return peer;
}

[[gnu::always_inline]] inline reading read_peer(const shm::segment& segment, shm::slot_id slot,
                                                instant now) noexcept {
    return read_peer(segment, slot, now, [] {});
}

}  // namespace systole::client
