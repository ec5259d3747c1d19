#include "tools/systole/exec/notify_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <vector>

#include "engine/os/proc.hpp"

namespace systole {
namespace {

/// SCM_MAX_FD: the kernel's limit for one message.
constexpr std::size_t max_descriptor_count = 253;

bool is_descendant(pid_t pid) {
    for (int depth = 0; depth < 64 && pid > 1 && pid != getpid(); ++depth)
        pid = static_cast<pid_t>(os::read_stat_field(pid, os::stat_parent_pid).value_or(0));
    return pid == getpid();
}

void forward_message(const os::descriptor& socket, const std::string& socket_path, msghdr message) {
    sockaddr_un address{AF_UNIX};
    const std::size_t length = socket_path.copy(address.sun_path, sizeof address.sun_path - 1);
    if (socket_path.starts_with('@')) address.sun_path[0] = '\0';
    message.msg_name = &address;
    message.msg_namelen = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
    sendmsg(socket.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

// Autobind gives an abstract address, which leaves no file behind after a crash.
notify_socket::notify_socket()
    : socket_{os::check_syscall(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                                "cannot open a socket for sd_notify")} {
    const int option_value = 1;
    sockaddr_un address{AF_UNIX};
    socklen_t size = sizeof address;
    auto* const generic_address = reinterpret_cast<sockaddr*>(&address);
    if (setsockopt(get(), SOL_SOCKET, SO_PASSCRED, &option_value, sizeof option_value) < 0 ||
        bind(get(), generic_address, sizeof address.sun_family) < 0 ||
        getsockname(get(), generic_address, &size) < 0)
        os::throw_system_error("cannot bind the socket for sd_notify");
    name_ = '@' + std::string{address.sun_path + 1, size - offsetof(sockaddr_un, sun_path) - 1};
    if (const char* const upstream_path = getenv("NOTIFY_SOCKET")) upstream_path_ = upstream_path;
}

std::optional<std::string> notify_socket::receive() const {
    std::string text(4096, '\0');
    iovec data{text.data(), text.size()};
    alignas(cmsghdr)
        std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(max_descriptor_count * sizeof(int))>
            control{};
    msghdr message{
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    const ssize_t size = recvmsg(get(), &message, MSG_CMSG_CLOEXEC);
    if (size < 0) return std::nullopt;
    text.resize(data.iov_len = static_cast<std::size_t>(size));

    bool is_trusted = false;
    std::vector<os::descriptor> received_descriptors;
    msghdr forwarded_message{.msg_iov = &data, .msg_iovlen = 1};
    for (cmsghdr* control_message = CMSG_FIRSTHDR(&message); control_message != nullptr;
         control_message = CMSG_NXTHDR(&message, control_message)) {
        if (control_message->cmsg_type == SCM_CREDENTIALS) {
            const auto* const sender = reinterpret_cast<const ucred*>(CMSG_DATA(control_message));
            is_trusted = sender->uid == 0 || sender->uid == geteuid() || is_descendant(sender->pid);
        } else if (control_message->cmsg_type == SCM_RIGHTS) {
            const auto* const fds = reinterpret_cast<const int*>(CMSG_DATA(control_message));
            for (std::size_t index = 0; index < (control_message->cmsg_len - CMSG_LEN(0)) / sizeof(int);
                 ++index)
                received_descriptors.emplace_back(fds[index]);
            forwarded_message.msg_control = control_message;
            forwarded_message.msg_controllen = control_message->cmsg_len;
        }
    }
    if (!is_trusted) return std::string{};
    if (!upstream_path_.empty()) forward_message(socket_, upstream_path_, forwarded_message);
    return text;
}

}  // namespace systole
