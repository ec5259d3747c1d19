#pragma once

#include <cassert>
#include <deque>
#include <optional>

#include "engine/shard/peer_table.hpp"

namespace systole {

/// Allocates the peer slots of one shard. Control thread only.
class slot_allocator {
public:
    /// A freed slot is reused after this long, or sooner if no other is free. Until then a reader that is
    /// behind can still look up the name of the peer that it held.
    static constexpr duration reuse_delay = 1s;

    explicit slot_allocator(peer_index capacity) noexcept : capacity_{capacity} {}

    /// Includes freed slots whose removal the shard has not processed yet.
    [[nodiscard]] std::size_t get_free_count() const noexcept {
        return capacity_ - next_unused_ + freed_slots_.size();
    }

    /// Returns a slot, or nothing while every free slot awaits a command after number `processed_count`.
    std::optional<peer_index> allocate(std::uint64_t processed_count, instant now) noexcept {
        assert(get_free_count() > 0);
        const bool has_unused = next_unused_ < capacity_;
        if (!freed_slots_.empty()) {
            const freed_slot oldest = freed_slots_.front();
            if (processed_count >= oldest.command_number && (now >= oldest.reuse_time || !has_unused)) {
                freed_slots_.pop_front();
                return oldest.peer;
            }
        }
        return has_unused ? std::optional{next_unused_++} : std::nullopt;
    }

    /// Frees `peer`, which the shard stops using with the command numbered `command_number`.
    void free(peer_index peer, std::uint64_t command_number, instant now) {
        assert(peer < next_unused_);
        freed_slots_.push_back({peer, command_number, now + reuse_delay});
    }

private:
    struct freed_slot {
        peer_index peer;
        std::uint64_t command_number;
        instant reuse_time;
    };

    peer_index capacity_;
    peer_index next_unused_ = 0;
    std::deque<freed_slot> freed_slots_;
};

}  // namespace systole
