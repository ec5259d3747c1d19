#pragma once

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace systole::os {

[[noreturn]] inline void throw_system_error(const std::string& action, int error = errno) {
    throw std::system_error{error, std::generic_category(), action};
}

/// Returns a system call's `result`. If it is negative, throws std::system_error with errno and `action`.
template <class Result>
Result check_syscall(Result result, const std::string& action) {
    if (result < 0) throw_system_error(action);
    return result;
}

/// Owns a file descriptor. A negative value means none.
class descriptor {
public:
    descriptor() = default;
    explicit descriptor(int fd) noexcept : fd_{fd} {}
    descriptor(descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    descriptor& operator=(descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~descriptor() {
        if (fd_ >= 0) close(fd_);
    }

    [[nodiscard]] int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }

private:
    int fd_ = -1;
};

inline bool is_readable(const descriptor& file) noexcept {
    pollfd poll_entry{file.get(), POLLIN};
    return poll(&poll_entry, 1, 0) == 1;
}

}  // namespace systole::os
