#include "client/daemon_connection.hpp"

#include <fcntl.h>
#include <poll.h>

#include <thread>

#include "engine/shm/location.hpp"

namespace systole::client {
namespace {

/// Long enough for a daemon that is loading a configuration of a million peers.
constexpr duration request_timeout = 30s;

}  // namespace

daemon_address daemon_address::from_node(std::string_view node, std::string_view socket_suffix) {
    std::string name = node.empty() ? find_only_node() : std::string{node};
    std::string path = std::filesystem::absolute(shm::get_auxiliary_path(name, socket_suffix));
    trusted_owners trusted_users{path.c_str()};
    return {std::move(name), std::move(path), std::move(trusted_users)};
}

daemon_connection::daemon_connection(const daemon_address& daemon)
    : node_name_{daemon.node}, socket_{os::open_local_socket()} {
    struct stat file_status{};
    const os::descriptor file =
        open_node_file(node_name_, daemon.path, daemon.trusted_users, O_PATH, file_status);
    const sockaddr_un address = os::make_proc_fd_address(file);
    const instant deadline = monotonic_now() + request_timeout;
    while (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) {
        const int error = errno;
        if (error == ECONNREFUSED) throw make_not_running_error(node_name_);
        if (error != EAGAIN || monotonic_now() > deadline)
            throw client_error{error, "cannot connect to node \"" + node_name_ + "\" at " + daemon.path +
                                          ": " + strerror(error)};
        std::this_thread::sleep_for(5ms);
    }
}

void daemon_connection::wait_for_reply() {
    pollfd poll_entry{socket_.get(), POLLIN};
    for (const instant deadline = monotonic_now() + request_timeout; monotonic_now() < deadline;) {
        if (poll(&poll_entry, 1, 1000) <= 0) continue;
        shm::local_reply reply;
        const ssize_t size = recv(socket_.get(), &reply, sizeof reply, 0);
        if (size < 0 && (errno == ECONNRESET || errno == EAGAIN)) continue;  // a reply may still be queued
        if (size != sizeof reply)
            throw client_error{ECONNRESET,
                               "node \"" + node_name_ + "\" closed the connection before it replied"};
        if (reply.error == 0) return;
        throw client_error{reply.error, std::string{reply.message.view()}};
    }
    shutdown(socket_.get(), SHUT_RDWR);  // a late reply must not be matched to the next request
    throw client_error{ETIMEDOUT, "node \"" + node_name_ + "\" did not reply within " +
                                      std::to_string(request_timeout / 1s) + "s; its daemon may be frozen"};
}

}  // namespace systole::client
