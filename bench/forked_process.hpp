#pragma once

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <memory>

#include "bench/comparison.hpp"
#include "engine/os/descriptor.hpp"

namespace systole::bench {

/// Returns a value-initialized T in an anonymous shared mapping, which forked children share.
template <class T>
std::shared_ptr<T> make_shared_across_fork() {
    void* const mapping = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) os::throw_system_error("mmap");
    return {new (mapping) T{}, [](T* value) { munmap(value, sizeof(T)); }};
}

/// Runs `work` in a forked child on the load core. The destructor kills the child, as does a 120 s alarm.
class forked_process {
public:
    explicit forked_process(const auto& work) : pid_{os::check_syscall(fork(), "fork")} {
        if (pid_ != 0) return;
        alarm(120);
        try {
            const scoped_affinity affinity{scoped_affinity::role::load};
            work();
        } catch (const std::exception& error) {
            std::fprintf(stderr, "%s\n", error.what());
        }
        _exit(0);
    }
    forked_process(const forked_process&) = delete;
    forked_process& operator=(const forked_process&) = delete;
    ~forked_process() {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

    [[nodiscard]] pid_t get_pid() const noexcept { return pid_; }

private:
    pid_t pid_;
};

}  // namespace systole::bench
