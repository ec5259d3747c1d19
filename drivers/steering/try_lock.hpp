#pragma once

#include <atomic>
#include <cassert>

namespace systole::drivers {

/// A lock with no blocking operation, for poll threads. `try_lock` acquires what the last `unlock` released.
/// Use it through std::unique_lock with std::try_to_lock.
class try_only_lock {
public:
    bool try_lock() noexcept {
        return !is_locked_.load(std::memory_order_relaxed) &&
               !is_locked_.exchange(true, std::memory_order_acquire);
    }
    void unlock() noexcept {
        assert(is_locked_.load(std::memory_order_relaxed));
        is_locked_.store(false, std::memory_order_release);
    }

private:
    std::atomic<bool> is_locked_ = false;
};

}  // namespace systole::drivers
