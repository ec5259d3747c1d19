#pragma once

#include <sys/syscall.h>

#include <csignal>
#include <thread>

#include "engine/os/descriptor.hpp"

namespace systole::os {

/// Returns a pidfd, which is safe against PID reuse and becomes readable when all of the process's threads
/// have exited. On failure the descriptor is empty and errno is set.
inline descriptor open_process(pid_t pid) noexcept {
    return descriptor{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
}

/// Starts a thread with all signals blocked, so that a library's thread never handles the program's signals.
std::jthread start_thread_without_signals(auto function) {
    struct signal_block_guard {
        sigset_t previous_mask{};
        signal_block_guard() noexcept {
            sigset_t full_mask;
            sigfillset(&full_mask);
            pthread_sigmask(SIG_SETMASK, &full_mask, &previous_mask);
        }
        ~signal_block_guard() { pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr); }
    };
    const signal_block_guard guard;
    return std::jthread{std::move(function)};
}

}  // namespace systole::os
