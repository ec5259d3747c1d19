#pragma once

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include <cassert>
#include <vector>

#include "engine/os/descriptor.hpp"

namespace systole::os {

/// Returns the calling thread's CPU affinity. Throws std::system_error.
inline std::vector<unsigned> get_allowed_cores() {
    cpu_set_t cpu_set;
    check_syscall(sched_getaffinity(0, sizeof cpu_set, &cpu_set), "sched_getaffinity failed");
    std::vector<unsigned> cores;
    for (unsigned core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &cpu_set)) cores.push_back(core);
    }
    return cores;
}

/// Restricts the calling thread, and threads that it starts later, to `cores`. Throws std::system_error.
inline void set_thread_affinity(const std::vector<unsigned>& cores) {
    assert(!cores.empty());
    cpu_set_t cpu_set;
    CPU_ZERO(&cpu_set);
    for (const unsigned core : cores) CPU_SET(core, &cpu_set);
    check_syscall(sched_setaffinity(0, sizeof cpu_set, &cpu_set),
                  "sched_setaffinity failed for core " + std::to_string(cores.at(0)));
}

/// Names the calling thread and raises its nice value by 10, so that it yields to the poll threads.
inline void set_background_priority(const char* thread_name) noexcept {
    pthread_setname_np(pthread_self(), thread_name);
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 10);  // on Linux, affects only this thread
}

}  // namespace systole::os
