#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <span>
#include <string_view>

#include "engine/detect/forecast.hpp"
#include "engine/net/datagram.hpp"
#include "engine/net/endpoint.hpp"
#include "engine/net/name.hpp"
#include "engine/shm/arrival_tap.hpp"
#include "engine/shm/broadcast_ring.hpp"
#include "engine/shm/counters.hpp"
#include "engine/shm/fixed_text.hpp"
#include "engine/shm/seqlock.hpp"
#include "engine/shm/verdict.hpp"

// The layout of a node's shared-memory segment, for the engine and its readers. All zero bytes is its initial
// state. In order, it holds:
//
//   node_header
//   shard_block    one for each shard
//   peer_record    one for each slot, written by the slot's shard
//   peer_detail    one for each slot
//   bfd_detail     `bfd_sessions_per_shard` for each shard
//   the buckets of the name index, one for each slot
//
// A change of any size or offset needs a new `layout_version`.
namespace systole::shm {

inline constexpr std::array<char, 8> magic{'s', 'y', 's', 't', 'o', 'l', 'e', '\0'};
inline constexpr std::uint32_t layout_version = 2;
inline constexpr std::uint32_t max_shards = 64;
inline constexpr std::uint32_t max_slots = 1 << 23;

/// How long readers trust a shard's records after its last step.
inline constexpr duration lease_length = 400ms;

/// The index of a peer in the node's table. Each shard owns one contiguous range.
enum class slot_id : std::uint32_t {};

/// Limits `time` to within 36 years of zero, so that a value from a damaged segment cannot overflow a
/// reader's arithmetic.
template <class Time>
constexpr Time clamp_time(Time time) noexcept {
    return std::bit_cast<Time>(std::bit_cast<std::int64_t>(time) << 3 >> 3);
}

template <class Time>
struct relaxed_time : relaxed<Time> {
    [[nodiscard]] Time get() const noexcept { return clamp_time(relaxed<Time>::get()); }
};

using name_text = fixed_text<net::max_name_length + 1>;

struct segment_geometry {
    std::uint32_t shard_count = 1;
    std::uint32_t slots_per_shard = 1;
    std::uint32_t bfd_sessions_per_shard = 0;
    std::uint32_t reserved_slots_per_shard = 0;  ///< those that only peers that require this shard can use

    /// The maximum number of peers that require no particular shard.
    [[nodiscard]] std::size_t get_capacity() const noexcept {
        return std::size_t{shard_count} * (slots_per_shard - reserved_slots_per_shard);
    }

    [[nodiscard]] std::size_t get_slot_count() const noexcept {
        return std::size_t{shard_count} * slots_per_shard;
    }

    /// These convert between a slot and the index of a peer within its shard.
    [[nodiscard]] slot_id to_slot(std::size_t shard_index, std::size_t peer_index) const noexcept {
        assert(shard_index < shard_count && peer_index < slots_per_shard);
        return slot_id{static_cast<std::uint32_t>(shard_index * slots_per_shard + peer_index)};
    }
    [[nodiscard]] std::uint32_t get_shard_index(slot_id slot) const noexcept {
        return static_cast<std::uint32_t>(slot) / slots_per_shard;
    }
    [[nodiscard]] std::uint32_t get_peer_index(slot_id slot) const noexcept {
        return static_cast<std::uint32_t>(slot) % slots_per_shard;
    }

    /// The part of `section`, an array that the shards divide equally, that belongs to `shard_index`.
    template <class Element>
    [[nodiscard]] std::span<Element> get_shard_section(std::span<Element> section,
                                                       std::size_t shard_index) const noexcept {
        const std::size_t count = section.size() / shard_count;
        return section.subspan(shard_index * count, count);
    }

    [[nodiscard]] bool is_valid() const noexcept {
        return shard_count >= 1 && shard_count <= max_shards && get_slot_count() >= 1 &&
               get_slot_count() <= max_slots && bfd_sessions_per_shard <= slots_per_shard &&
               reserved_slots_per_shard <= slots_per_shard;
    }
};

/// The plain fields are written before any reader can open the segment.
struct alignas(128) node_header {
    std::array<char, 8> magic;
    std::uint32_t version;
    segment_geometry geometry;
    std::int32_t pid;
    std::uint64_t run_id;  ///< random, so it differs after a restart
    name_text name;
    fixed_text<16> driver;

    /// Set by the engine as it exits, or by its successor.
    relaxed<bool> is_stopped;

    /// A futex that is incremented, with release, after transitions are published. See doorbell.hpp.
    alignas(64) std::atomic<std::uint32_t> doorbell;

    /// Guards the buckets and the `next` links, which the control thread writes.
    alignas(64) seqlock index_lock;
};

/// A shard's lease and observation clock. The fields are independent, so a stopped shard holds no lock.
struct alignas(128) shard_progress {
    relaxed<instant> lease_deadline;
    relaxed_time<instant> last_healthy_time;  ///< when the shard could last receive normally
    relaxed_time<observed_instant> observed_time;
    relaxed_time<duration> unobserved_time;  ///< cumulative
    relaxed_time<duration> max_blind_time;   ///< blindness that lasts longer is an outage
};

struct transition {
    instant time;
    slot_id slot;
    std::uint32_t generation;
    std::uint32_t transition_count;  ///< the record's `transition_count` after this transition
    peer_state to;
    state_reason reason;
    std::uint16_t padding = 0;
};

using transition_ring = broadcast_ring<transition, 1 << 16>;

struct shard_block {
    shard_progress progress;
    shard_counters counters;
    transition_ring transitions;
    arrival_tap tap;
};

/// A duration in four bytes, with seven significant digits.
using compact_duration = std::chrono::duration<float, std::nano>;

/// Limits `value` likewise, and turns a negative value or NaN into zero.
constexpr compact_duration clamp_time(compact_duration value) noexcept {
    return compact_duration{value.count() > 0 ? std::min(value.count(), 0x1p60F) : 0};
}

constexpr duration to_duration(compact_duration value) noexcept {
    return std::chrono::duration_cast<duration>(clamp_time(value));
}

/// The fields that a heartbeat changes and that a verdict needs, in one cache line. Its shard writes it.
struct alignas(64) peer_record {
    seqlock lock;
    relaxed<std::uint32_t> generation;  ///< of the peer in this slot; zero when there is none
    relaxed<instant> last_rx_time;
    relaxed<observed_instant> last_rx_observed_time;
    counter heartbeat_count;
    relaxed<compact_duration> announced_interval;
    relaxed<compact_duration> late_after;
    relaxed<compact_duration> suspect_after;
    relaxed<float> curve_location;
    relaxed<float> curve_scale;
    relaxed<float> curve_risk;
    relaxed<std::uint32_t> transition_count;  ///< of all peers that this slot has held
    relaxed<peer_state> state;
    relaxed<state_reason> reason;
    relaxed<detect::curve_shape> curve_shape;
    relaxed<bool> is_timeout_extended;  ///< for local packet loss, since the last heartbeat
};

/// The source that added a peer. It determines which sources may change or remove the peer.
enum class peer_origin : std::uint8_t { configured, added, enrolled, offered, member };

inline constexpr auto peer_origin_names =
    std::to_array<std::string_view>({"configured", "added", "enrolled", "offered", "member"});

/// Indexed by `net::protocol_id`.
inline constexpr auto protocol_names = std::to_array<std::string_view>({"native", "bfd"});

struct peer_label {
    name_text name;
    std::uint32_t generation = 0;
    net::endpoint address;
    std::uint8_t is_listed : 1 = 0;  ///< a removed peer's label remains until the slot is reused
    net::protocol_id protocol : 7 {};
    peer_origin origin = peer_origin::configured;
};

/// The fields of a peer that change rarely.
struct alignas(64) peer_detail {
    // Written by the control thread.
    seqlock lock;
    relaxed<std::uint32_t> next;  ///< in its bucket's chain: a slot plus one, or zero at the end
    relaxed_words<peer_label> label;

    // Written by the shard, under the record's lock.
    relaxed<std::uint64_t> incarnation;
    relaxed_time<instant> last_transition_time;

    [[nodiscard]] std::optional<peer_label> read_label() const noexcept {
        peer_label copy;
        return lock.read([&] { copy = label.get(); }) ? std::optional{copy} : std::nullopt;
    }
};

/// A `bfd_status`, which engine/protocols/bfd/status.hpp defines.
using bfd_status_words = std::array<std::uint64_t, 12>;

/// The state of one BFD session. Its shard writes it when the session changes, not for every packet.
struct alignas(64) bfd_detail {
    seqlock lock;
    relaxed_words<bfd_status_words> status;
};

// `magic` and `version` are at these offsets in every version, so that a reader can reject another.
static_assert(offsetof(node_header, magic) == 0 && offsetof(node_header, version) == 8);
static_assert(offsetof(node_header, geometry) == 12 && offsetof(node_header, pid) == 28 &&
              offsetof(node_header, run_id) == 32 && offsetof(node_header, name) == 40 &&
              offsetof(node_header, driver) == 120 && offsetof(node_header, is_stopped) == 136 &&
              offsetof(node_header, doorbell) == 192 && offsetof(node_header, index_lock) == 256 &&
              sizeof(node_header) == 384);
static_assert(offsetof(shard_progress, last_healthy_time) == 8 &&
              offsetof(shard_progress, observed_time) == 16 &&
              offsetof(shard_progress, unobserved_time) == 24 &&
              offsetof(shard_progress, max_blind_time) == 32);
static_assert(offsetof(transition, slot) == 8 && offsetof(transition, generation) == 12 &&
              offsetof(transition, transition_count) == 16 && offsetof(transition, to) == 20 &&
              offsetof(transition, reason) == 21 && sizeof(transition) == 24);
static_assert(offsetof(shard_block, counters) == 128 && offsetof(shard_block, transitions) == 768 &&
              offsetof(shard_block, tap) == 2'098'048);
static_assert(offsetof(peer_record, generation) == 4 && offsetof(peer_record, last_rx_time) == 8 &&
              offsetof(peer_record, last_rx_observed_time) == 16 &&
              offsetof(peer_record, heartbeat_count) == 24 &&
              offsetof(peer_record, announced_interval) == 32 && offsetof(peer_record, late_after) == 36 &&
              offsetof(peer_record, suspect_after) == 40 && offsetof(peer_record, curve_location) == 44 &&
              offsetof(peer_record, transition_count) == 56 && offsetof(peer_record, state) == 60 &&
              offsetof(peer_record, reason) == 61 && sizeof(peer_record) == 64);
static_assert(offsetof(peer_label, generation) == 80 && offsetof(peer_label, address) == 84 &&
              offsetof(peer_label, origin) == 103 && sizeof(peer_label) == 104);
static_assert(offsetof(peer_detail, next) == 4 && offsetof(peer_detail, label) == 8 &&
              offsetof(peer_detail, incarnation) == 112 &&
              offsetof(peer_detail, last_transition_time) == 120 && sizeof(peer_detail) == 128);
static_assert(offsetof(bfd_detail, status) == 8 && sizeof(bfd_detail) == 128);

/// The sections of a mapped segment. It owns no memory. It has its own copy of the geometry, so later damage
/// to the header cannot lead outside the mapping.
struct segment {
    static std::size_t compute_size(segment_geometry geometry) noexcept {
        return sizeof(node_header) +
               geometry.shard_count *
                   (sizeof(shard_block) + geometry.bfd_sessions_per_shard * sizeof(bfd_detail)) +
               geometry.get_slot_count() *
                   (sizeof(peer_record) + sizeof(peer_detail) + sizeof(std::uint32_t));
    }

    segment(void* base_address, segment_geometry initial_geometry) noexcept
        : geometry{initial_geometry},
          header{static_cast<node_header*>(base_address)},
          shards{reinterpret_cast<shard_block*>(header + 1), geometry.shard_count},
          records{get_next_section<peer_record>(shards), geometry.get_slot_count()},
          details{get_next_section<peer_detail>(records), geometry.get_slot_count()},
          bfd_details{get_next_section<bfd_detail>(details),
                      std::size_t{geometry.shard_count} * geometry.bfd_sessions_per_shard},
          buckets{get_next_section<relaxed<std::uint32_t>>(bfd_details), geometry.get_slot_count()} {}

    [[nodiscard]] peer_record& get_record(slot_id slot) const noexcept {
        return records[static_cast<std::size_t>(slot)];
    }
    [[nodiscard]] shard_block& get_shard(slot_id slot) const noexcept {
        return shards[geometry.get_shard_index(slot)];
    }
    [[nodiscard]] peer_detail& get_detail(slot_id slot) const noexcept {
        return details[static_cast<std::size_t>(slot)];
    }

    segment_geometry geometry;
    node_header* header;
    std::span<shard_block> shards;
    std::span<peer_record> records;
    std::span<peer_detail> details;
    std::span<bfd_detail> bfd_details;
    std::span<relaxed<std::uint32_t>> buckets;  ///< the name index

private:
    template <class Next, class Previous>
    static Next* get_next_section(std::span<Previous> previous) noexcept {
        return reinterpret_cast<Next*>(previous.data() + previous.size());
    }
};

}  // namespace systole::shm
