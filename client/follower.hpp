#pragma once

#include <vector>

#include "client/event.hpp"
#include "client/reading.hpp"

namespace systole::client {

/// Converts one segment into a stream of transitions that converges to the states in the peer table.
///
/// The table is authoritative. Each shard's transition ring is the low-latency path, but it is incomplete in
/// two cases: the shard overwrites entries that a slow reader has not read (the reader is "lapped"), and a
/// shard that is blind, frozen or killed may publish nothing although its peers now read `unknown`.
///
/// The follower therefore keeps the last state that it reported for each slot, and has two event sources:
///
///  - `poll_published` reads the rings, round-robin over the shards.
///  - `poll_derived` scans a shard's records and reports those that differ from the last reported state. It
///    scans after a lap, while the shard may be blind, and when the shard is stale or stopped. Except for a
///    catch-up or a lost engine, scans are rate-limited to about 5% of a core for each shard.
///
/// A record's `transition_count` orders the two sources. A catch-up scan (at the start or after a lap) stores
/// the counts, so older ring entries are skipped. Other scans skip records with ring entries still unread. So
/// each event's `from` is the `to` of the previous event for that slot.
///
/// The follower never writes to the segment and validates the slots and states that it reads from it. It
/// allocates only in the constructor. Only one thread at a time may use it.
class follower {
public:
    enum class start_mode { from_now, from_unknown };

    /// With `from_now`, only later changes are reported. With `from_unknown`, the first events report every
    /// peer whose state is not `unknown`. The mapping of `segment` must outlive the follower.
    follower(const shm::segment& segment, start_mode mode, instant now);

    /// Returns true after storing the next ring entry, or a lap notice, in `out`. It reads no clock, which
    /// minimises the latency of a busy-polling reader.
    bool poll_published(event& out) noexcept;

    /// Returns true after storing in `out` the next transition that a table scan finds at `now`. Call it when
    /// `poll_published` returns false.
    bool poll_derived(instant now, event& out) noexcept;

    /// Returns the time at which to call `poll_derived` again after it has returned false.
    [[nodiscard]] instant get_next_poll_time() const noexcept;

    [[nodiscard]] bool is_catching_up() const noexcept {
        return std::ranges::any_of(shards_, &shard_state::is_catching_up);
    }

    /// Returns whether every peer has been reported `unknown` because the engine is stale or stopped.
    [[nodiscard]] bool has_reported_engine_gone() const noexcept;

private:
    struct [[gnu::packed]] reported_state {
        std::uint32_t transition_count = 0;
        peer_state state = peer_state::unknown;
    };
    static_assert(sizeof(reported_state) == 5, "each follower has one for every slot");

    struct shard_state {
        std::uint64_t cursor = 0;      // read position in the transition ring
        std::uint32_t scan_index = 0;  // next slot to scan, relative to the shard's first
        bool is_scanning = false;
        bool is_catching_up = false;  // ring entries were missed; the ring is not read until a scan completes
        bool needs_rescan = false;    // the last scan saw a peer whose state may change without a ring entry
        bool is_engine_gone = false;  // the shard was stale or stopped throughout the last scan
        instant next_scan_time;
    };

    bool scan_shard(std::size_t shard_index, instant now, event& out) noexcept;
    /// Returns the time at which the shard becomes blind or stale unless it reports progress.
    [[nodiscard]] instant get_blind_deadline(std::size_t shard_index) const noexcept;

    shm::segment segment_;
    std::vector<reported_state> last_reported_;
    std::vector<shard_state> shards_;
    std::size_t current_shard_index_ = 0;
};

}  // namespace systole::client
