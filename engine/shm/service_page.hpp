#pragma once

#include <fcntl.h>
#include <linux/futex.h>

#include <cstddef>

#include "engine/shm/relaxed.hpp"
#include "engine/time/time.hpp"

namespace systole::shm {

/// Shared memory that a service writes and its daemon reads. The daemon maps it read-only, follows no pointer
/// in it and accepts every value, so a client can misreport only its own state.
struct service_page {
    enum class service_state : std::uint32_t {
        running,
        stopped,  ///< the process cannot make progress
        closed,
        failed,
    };

    /// A robust futex held by a thread of the client library. The kernel sets FUTEX_OWNER_DIED early in the
    /// process's exit, before it frees any memory.
    relaxed<std::uint32_t> liveness_futex;
    relaxed<service_state> state;
    relaxed<duration> hang_limit;  ///< zero or negative disables hang detection

    /// In its own cache line, so that a busy service does not slow the shard that polls `liveness_futex`.
    alignas(128) counter progress;

    /// Call after has_ended(). The fence pairs with the kernel's barrier when it marks `liveness_futex`,
    /// which happens after the client's last store to `state`.
    [[nodiscard]] bool has_closed() const noexcept {
        std::atomic_thread_fence(std::memory_order_acquire);
        return state.get() == service_state::closed;
    }
    [[nodiscard]] bool has_ended() const noexcept {
        return (liveness_futex.get() & FUTEX_OWNER_DIED) != 0 || state.get() >= service_state::closed;
    }
};

static_assert(sizeof(service_page) == 256 && offsetof(service_page, state) == 4 &&
              offsetof(service_page, hang_limit) == 8 && offsetof(service_page, progress) == 128);

/// Seals that prevent resizing the memfd or punching holes in it. Only existing mappings can write.
inline constexpr int service_page_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL;

inline constexpr duration min_hang_limit = 1ms;

}  // namespace systole::shm
