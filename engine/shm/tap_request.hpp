#pragma once

#include <fcntl.h>

#include <vector>

#include "engine/os/descriptor.hpp"
#include "engine/shm/layout.hpp"

// A reader cannot write to the segment, so it requests a slot's arrivals by holding a read lock on the byte
// of the segment file whose offset is the slot. That needs only read permission, and the kernel releases the
// lock however the reader exits.
namespace systole::shm {

/// With more locked ranges than this, every slot is tapped, which bounds the search for locks.
inline constexpr std::size_t max_tap_requests = 256;

/// Requests the arrivals of `count` slots from `first_slot` until `file` is closed. Throws std::system_error.
inline void request_arrivals(const os::descriptor& file, slot_id first_slot, std::size_t count) {
    const struct flock lock{F_RDLCK, SEEK_SET, static_cast<off_t>(first_slot), static_cast<off_t>(count)};
    os::check_syscall(fcntl(file.get(), F_OFD_SETLK, &lock),
                      "cannot request arrivals: F_OFD_SETLK failed on the segment");
}

/// Updates every shard's tap from the locks on `file`. Control thread only. One system call if there are
/// none.
inline void serve_tap_requests(const os::descriptor& file, const segment& node_segment) {
    arrival_tap::slot_mask requested_slots{};
    std::vector<std::pair<off_t, off_t>> pending_ranges{
        {0, static_cast<off_t>(node_segment.geometry.get_slot_count())}};
    for (std::size_t request_count = 0; !pending_ranges.empty();) {
        const auto [begin, end] = pending_ranges.back();
        pending_ranges.pop_back();
        struct flock lock{F_WRLCK, SEEK_SET, begin, end - begin};
        if (begin == end || fcntl(file.get(), F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK) continue;
        const off_t first_slot = std::max(begin, lock.l_start);
        const off_t end_slot = lock.l_len == 0 ? end : std::min(end - 1, lock.l_start + (lock.l_len - 1)) + 1;
        if (++request_count > max_tap_requests ||
            end_slot - first_slot >= off_t{arrival_tap::mask_bit_count}) {
            requested_slots.fill(UINT64_MAX);
            break;
        }
        for (off_t slot = first_slot; slot < end_slot; ++slot)
            requested_slots[slot % arrival_tap::mask_bit_count / 64] |= 1ULL << slot % 64;
        pending_ranges.insert(pending_ranges.end(), {{begin, first_slot}, {end_slot, end}});
    }
    for (shard_block& shard : node_segment.shards) shard.tap.select_slots(requested_slots);
}

}  // namespace systole::shm
