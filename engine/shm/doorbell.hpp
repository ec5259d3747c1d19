#pragma once

#include "engine/os/futex.hpp"
#include "engine/shm/layout.hpp"

// Wakes blocked readers through a futex, which needs no write access. The engine publishes an event,
// increments the count with release, and wakes. A reader loads the count with acquire, checks for events, and
// sleeps only while the count is unchanged, so no wake-up is lost.
namespace systole::shm {

inline void ring_doorbell(node_header& header) noexcept {
    header.doorbell.fetch_add(1, std::memory_order_release);
    os::wake_all(&header.doorbell);
}

inline std::uint32_t get_doorbell_count(const node_header& header) noexcept {
    return header.doorbell.load(std::memory_order_acquire);
}

/// Sleeps until the count differs from `doorbell_count` or until `deadline`. Returns false on EINTR.
inline bool wait_for_doorbell(const node_header& header, std::uint32_t doorbell_count,
                              instant deadline) noexcept {
    // Unlike futex_waitv, this call is not restarted after a handler with SA_RESTART.
    const timespec timeout = to_timespec(deadline.time_since_epoch());
    return syscall(SYS_futex, &header.doorbell, FUTEX_WAIT_BITSET, doorbell_count, &timeout, nullptr,
                   FUTEX_BITSET_MATCH_ANY) == 0 ||
           errno != EINTR;
}

}  // namespace systole::shm
