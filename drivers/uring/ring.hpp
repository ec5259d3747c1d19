#pragma once

#include <liburing.h>

#include <stdexcept>

#include "engine/os/descriptor.hpp"

namespace systole::drivers {

/// A single-issuer io_uring with deferred task work. The kernel never interrupts the poll loop: it posts
/// completions only during io_uring_enter, and `has_deferred_work` tells without a system call whether any
/// are pending. The constructor throws std::runtime_error with the cause and the fix.
class ring {
public:
    ring(unsigned sq_entry_count, unsigned cq_entry_count) {
        io_uring_params parameters{.cq_entries = cq_entry_count,
                                   .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                            IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_R_DISABLED |
                                            IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL};
        switch (const int error = -io_uring_queue_init_params(sq_entry_count, &ring_, &parameters)) {
            case 0: return;
            case EPERM:
            case EACCES:
            case ENOSYS:
                throw std::runtime_error{
                    "io_uring is forbidden here; allow io_uring_setup, io_uring_enter and io_uring_register "
                    "in the container's seccomp profile, and check that `sysctl kernel.io_uring_disabled` is "
                    "0"};
            case EINVAL:
                throw std::runtime_error{"this kernel's io_uring is too old; Linux 6.1 or later is needed"};
            case ENOMEM:
                throw std::runtime_error{
                    "io_uring is out of memory; raise the limit on locked memory (`ulimit -l`)"};
            default: os::throw_system_error("cannot set up io_uring", error);
        }
    }
    ring(const ring&) = delete;
    ring& operator=(const ring&) = delete;
    ~ring() { io_uring_queue_exit(&ring_); }

    /// Makes the calling thread the ring's only issuer. Throws std::system_error.
    void enable() const {
        const int result =
            io_uring_register(static_cast<unsigned>(ring_.ring_fd), IORING_REGISTER_ENABLE_RINGS, nullptr, 0);
        if (result < 0) os::throw_system_error("cannot enable io_uring", -result);
    }

    [[nodiscard]] bool has_deferred_work() const noexcept {
        return (IO_URING_READ_ONCE(*ring_.sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0;
    }

    io_uring* get() noexcept { return &ring_; }

private:
    io_uring ring_{};
};

}  // namespace systole::drivers
