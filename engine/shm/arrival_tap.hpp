#pragma once

#include <cstddef>

#include "engine/shm/broadcast_ring.hpp"
#include "engine/time/time.hpp"

namespace systole::shm {

enum class arrival_mark : std::uint8_t {
    none,
    start,    ///< the first heartbeat of an incarnation
    blind,    ///< the preceding gap includes a local outage and was not sampled
    offbeat,  ///< this heartbeat or the previous one was unscheduled, so the gap was not sampled
};

/// One accepted heartbeat, with every input that the peer's detector and deadline received from it.
struct arrival {
    instant time;
    duration unobserved_time;  ///< the part of the preceding gap that did not count as silence
    duration announced_interval;
    std::uint64_t incarnation;
    std::uint64_t heartbeat_index;  ///< the record's `heartbeat_count` before this heartbeat
    std::uint32_t slot;
    std::uint32_t generation;
    std::uint32_t sequence_delta;
    arrival_mark mark;
    std::array<std::uint8_t, 3> padding{};
};

static_assert(sizeof(arrival) == 56 && offsetof(arrival, unobserved_time) == 8 &&
              offsetof(arrival, announced_interval) == 16 && offsetof(arrival, incarnation) == 24 &&
              offsetof(arrival, heartbeat_index) == 32 && offsetof(arrival, slot) == 40 &&
              offsetof(arrival, generation) == 44 && offsetof(arrival, sequence_delta) == 48 &&
              offsetof(arrival, mark) == 52);

/// Publishes the arrivals of peers that are being recorded. The control thread selects the slots and the poll
/// thread pushes. No ordering is needed between them: a selection seen late only delays the recording.
struct arrival_tap {
    /// Slots that are equal modulo this share a bit, which keeps the mask small enough for the poll thread's
    /// cache. Recorders discard arrivals of slots that they did not request.
    static constexpr std::size_t mask_bit_count = 1 << 16;
    using slot_mask = std::array<std::uint64_t, mask_bit_count / 64>;

    [[nodiscard]] bool is_selected(std::uint32_t slot) const noexcept {
        return (selected_slots[slot % mask_bit_count / 64].get() >> slot % 64 & 1) != 0;
    }

    /// Control thread only. Stores only the words that change, to avoid invalidating the poll thread's cache.
    void select_slots(const slot_mask& slots) noexcept {
        bool has_selection = false;
        for (std::size_t index = 0; index < slots.size(); ++index) {
            if (selected_slots[index].get() != slots[index]) selected_slots[index].set(slots[index]);
            has_selection |= slots[index] != 0;
        }
        if (is_enabled.get() != has_selection) is_enabled.set(has_selection);
    }

    alignas(128) relaxed<bool> is_enabled;
    std::array<relaxed<std::uint64_t>, mask_bit_count / 64> selected_slots;
    broadcast_ring<arrival, 1 << 14> arrivals;
};

static_assert(sizeof(arrival_tap) == 8448 + (64 << 14) && offsetof(arrival_tap, selected_slots) == 8 &&
              offsetof(arrival_tap, arrivals) == 8320);

}  // namespace systole::shm
