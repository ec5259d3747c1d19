#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>

namespace systole::shm {

/// Runs `write` in a child process, on zeroed memory that it shares with the test. The destructor kills the
/// child.
template <class Shared>
class forked_writer {
public:
    explicit forked_writer(const auto& write, std::size_t size = sizeof(Shared))
        : size_{size},
          shared_{static_cast<Shared*>(
              mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))},
          pid_{fork()} {
        if (pid_ != 0) return;
        alarm(60);
        write(*shared_);
        _exit(0);
    }
    forked_writer(const forked_writer&) = delete;
    forked_writer& operator=(const forked_writer&) = delete;
    ~forked_writer() {
        if (pid_ > 0) kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
        munmap(shared_, size_);
    }

    Shared& operator*() const { return *shared_; }

    void wait_for_exit() const {
        siginfo_t status{};
        waitid(P_PID, static_cast<id_t>(pid_), &status, WEXITED | WNOWAIT);
    }

private:
    std::size_t size_;
    Shared* shared_;
    pid_t pid_;
};

/// A copy is torn unless all of its words are equal.
using word_array = std::array<std::uint64_t, 15>;

inline word_array make_filled_array(std::uint64_t value) {
    word_array result;
    result.fill(value);
    return result;
}

}  // namespace systole::shm
