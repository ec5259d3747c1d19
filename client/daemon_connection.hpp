#pragma once

#include "client/attachment.hpp"
#include "engine/os/local_socket.hpp"
#include "engine/shm/local_messages.hpp"

namespace systole::client {

/// The address of one of a local daemon's Unix sockets. It is resolved once, so that reconnecting to a
/// restarted daemon needs neither the environment nor the user database.
struct daemon_address {
    std::string node;
    std::string path;
    trusted_owners trusted_users;

    /// An empty `node` selects `find_only_node()`, which may throw `client_error`.
    static daemon_address from_node(std::string_view node, std::string_view socket_suffix);
};

/// A blocking request-reply connection to a local daemon, for one thread at a time. Failures throw
/// `client_error`, or std::system_error if no socket can be created.
class daemon_connection {
public:
    explicit daemon_connection(const daemon_address& daemon);

    /// Sends `request` with `descriptors` and waits up to 30 s for the reply. Throws the daemon's error if it
    /// rejects the request.
    void send_request(const auto& request, std::span<const int> descriptors = {}) {
        // Ignore a failed send: a daemon that rejects the caller may already have replied and closed.
        os::send_message(socket_, request, descriptors);
        wait_for_reply();
    }

    /// Returns the socket, which becomes readable when the daemon closes the connection.
    [[nodiscard]] int get_descriptor() const noexcept { return socket_.get(); }
    [[nodiscard]] bool is_closed() const noexcept { return os::is_readable(socket_); }

private:
    void wait_for_reply();

    std::string node_name_;
    os::descriptor socket_;
};

}  // namespace systole::client
