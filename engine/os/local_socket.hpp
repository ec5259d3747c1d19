#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cassert>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "engine/os/descriptor.hpp"

// Non-blocking SOCK_SEQPACKET Unix sockets, with descriptor passing.
namespace systole::os {

inline constexpr std::size_t max_passed_descriptors = 2;

/// Throws std::system_error.
inline descriptor open_local_socket() {
    return descriptor{check_syscall(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                                    "socket(AF_UNIX, SOCK_SEQPACKET) failed")};
}

/// Returns the /proc address of `file` plus `relative_path`. It fits sun_path however long the real path is.
inline sockaddr_un make_proc_fd_address(const descriptor& file, const std::string& relative_path = "") {
    sockaddr_un address{AF_UNIX};
    ("/proc/thread-self/fd/" + std::to_string(file.get()) + relative_path)
        .copy(address.sun_path, sizeof address.sun_path - 1);
    return address;
}

struct alignas(cmsghdr) rights_buffer : std::array<char, CMSG_SPACE(max_passed_descriptors * sizeof(int))> {};

/// Sends `message` and `descriptors` without blocking or raising SIGPIPE. Returns false with errno.
template <class Message>
bool send_message(const descriptor& socket, const Message& message,
                  std::span<const int> descriptors = {}) noexcept {
    static_assert(std::is_trivially_copyable_v<Message>);
    assert(descriptors.size() <= max_passed_descriptors);
    iovec data{const_cast<Message*>(&message), sizeof message};
    rights_buffer control_buffer{};
    msghdr header{.msg_iov = &data, .msg_iovlen = 1};
    if (!descriptors.empty()) {
        header.msg_control = control_buffer.data();
        header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
        cmsghdr* const rights = CMSG_FIRSTHDR(&header);
        *rights = {CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
    }
    return sendmsg(socket.get(), &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

/// Receives one message into `buffer` without blocking, and appends the passed descriptors to `descriptors`.
/// Returns the message's full length, which may exceed `buffer`; 0 at end of file; or -1 with errno.
inline ssize_t receive_message(const descriptor& socket, std::span<std::byte> buffer,
                               std::vector<descriptor>& descriptors) {
    iovec data{buffer.data(), buffer.size()};
    rights_buffer control_buffer{};
    msghdr header{.msg_iov = &data,
                  .msg_iovlen = 1,
                  .msg_control = control_buffer.data(),
                  .msg_controllen = control_buffer.size()};
    const ssize_t size = recvmsg(socket.get(), &header, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
    const cmsghdr* const rights = size >= 0 ? CMSG_FIRSTHDR(&header) : nullptr;
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return size;
    std::array<int, max_passed_descriptors> fds{};
    const std::size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(fds.data(), CMSG_DATA(rights), count * sizeof(int));
    for (const int fd : std::span{fds}.first(count)) descriptors.emplace_back(fd);
    return size;
}

}  // namespace systole::os
