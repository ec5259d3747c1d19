#pragma once

#include <cstddef>

#include "engine/shm/relaxed.hpp"

namespace systole::shm {

enum class ring_result { entry, empty, overrun };

/// A ring with one writer and any number of readers, each with its own cursor. The writer never waits: it
/// overwrites the oldest entry, and a reader that falls `Size` entries behind detects the overrun.
///
/// Each cell is a seqlock whose version encodes its position: `2 * position + 1` during the write and
/// `2 * position + 2` afterwards. Memory ordering is as in `seqlock`. A reader polls the cell, not the head,
/// so an entry reaches it in one cache-line transfer. All zero bytes is an empty ring.
template <class Entry, std::size_t Size>
class broadcast_ring {
public:
    static constexpr std::size_t size = Size;

    /// Writer only.
    void push(const Entry& entry) noexcept {
        static_assert(offsetof(broadcast_ring, cells_) == 128 && offsetof(cell, entry) == 8 &&
                      sizeof(cell) == 8 + sizeof(Entry));
        const std::uint64_t position = head_.load(std::memory_order_relaxed);
        cell& target = cells_[position % Size];
        target.version.store(2 * position + 1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_release);
        target.entry.set(entry);
        target.version.store(2 * position + 2, std::memory_order_release);
        head_.store(position + 1, std::memory_order_release);
    }

    /// Returns the position of the next entry. Acquires what the writer stored before the earlier entries.
    [[nodiscard]] std::uint64_t get_head() const noexcept { return head_.load(std::memory_order_acquire); }

    /// Copies the entry at `cursor` to `out` and advances `cursor`. After an overrun, moves `cursor` to the
    /// head instead. `out` is valid only if the result is `entry`.
    ring_result read(std::uint64_t& cursor, Entry& out) const noexcept {
        const cell& source = cells_[cursor % Size];
        const std::uint64_t complete_version = 2 * cursor + 2;
        const std::uint64_t version = source.version.load(std::memory_order_acquire);
        if (version < complete_version) return ring_result::empty;
        out = source.entry.get();
        std::atomic_thread_fence(std::memory_order_acquire);
        if (version == complete_version &&
            source.version.load(std::memory_order_relaxed) == complete_version) {
            ++cursor;
            return ring_result::entry;
        }
        // A cell ahead of the head is corrupt, and would otherwise report an overrun on every call.
        const std::uint64_t head_position = get_head();
        if (head_position <= cursor) return ring_result::empty;
        cursor = head_position;
        return ring_result::overrun;
    }

private:
    struct cell {
        std::atomic<std::uint64_t> version;
        relaxed_words<Entry> entry;
    };
    static_assert(std::has_single_bit(Size));

    alignas(128) std::atomic<std::uint64_t> head_;
    alignas(128) std::array<cell, Size> cells_;
};

}  // namespace systole::shm
