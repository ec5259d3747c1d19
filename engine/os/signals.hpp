#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <initializer_list>

#include "engine/os/descriptor.hpp"

namespace systole::os {

/// Blocks signals and receives them through a signalfd. Create it before any thread, so that all threads
/// inherit the signal mask. The constructor throws std::system_error.
class signal_source {
public:
    signal_source(std::initializer_list<int> signal_numbers) {
        sigset_t mask;
        sigemptyset(&mask);
        for (const int signal_number : signal_numbers) sigaddset(&mask, signal_number);
        pthread_sigmask(SIG_BLOCK, &mask, nullptr);
        file_ = descriptor{check_syscall(signalfd(-1, &mask, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd failed")};
    }

    [[nodiscard]] int get() const noexcept { return file_.get(); }

    /// Dequeues a pending signal and returns its number, or 0 if there is none.
    [[nodiscard]] int read_signal() const noexcept {
        signalfd_siginfo info{};
        return read(file_.get(), &info, sizeof info) == sizeof info ? static_cast<int>(info.ssi_signo) : 0;
    }

private:
    descriptor file_;
};

}  // namespace systole::os
