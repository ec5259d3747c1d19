#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cassert>
#include <climits>
#include <cstdint>
#include <span>

#include "engine/time/time.hpp"

// Futexes on 32-bit words, which may be shared between processes and mapped read-only.
namespace systole::os {

inline void wake_all(const void* word) noexcept { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }

inline futex_waitv make_futex_waiter(const void* word, std::uint32_t expected_value) noexcept {
    return {expected_value, reinterpret_cast<std::uintptr_t>(word), FUTEX_32};
}

/// Returns the index of the woken waiter, or -1 with errno (EAGAIN if a word had already changed).
inline long wait_any(std::span<futex_waitv> waiters, instant deadline = instant::max()) noexcept {
    assert(!waiters.empty() && waiters.size() <= FUTEX_WAITV_MAX);
    const timespec absolute_timeout = to_timespec(deadline.time_since_epoch());
    return syscall(SYS_futex_waitv, waiters.data(), waiters.size(), 0, &absolute_timeout, CLOCK_MONOTONIC);
}

}  // namespace systole::os
