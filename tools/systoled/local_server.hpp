#pragma once

#include <filesystem>
#include <map>

#include "engine/control/request_error.hpp"
#include "engine/os/local_socket.hpp"
#include "engine/shm/local_messages.hpp"
#include "tools/systoled/access.hpp"
#include "tools/systoled/io_tasks.hpp"

namespace systole {

/// Request/reply server on one of a node's Unix sockets (control or services).
///
/// Each message is one request, with optional SCM_RIGHTS descriptors, and gets one shm::local_reply. The
/// reply is a success if the handler returns, and otherwise carries the errno value and message of its
/// exception.
///
/// The socket's mode is 0666, and the peer's credentials are checked at accept and for each request. An
/// unauthorized client thus gets a reply that says what to configure, instead of a bare EACCES. If the check
/// fails at accept, the connection is closed immediately.
///
/// Handlers run on the thread of the io_context. Call all functions on that thread, or while the context is
/// not running.
class local_server {
public:
    /// Unique for the lifetime of the server.
    enum class connection_id : std::uint64_t {};

    struct request {
        connection_id connection;
        const credentials& caller;
        std::span<const std::byte> bytes;
        std::vector<os::descriptor> descriptors;

        /// Returns `bytes` as a Message. Throws request_error (EPROTO) if the size or version differs.
        template <class Message>
        [[nodiscard]] Message decode() const {
            static_assert(std::is_trivially_copyable_v<Message>);
            Message message;
            if (bytes.size() == sizeof message)
                std::memcpy(static_cast<void*>(&message), bytes.data(), sizeof message);
            if (bytes.size() != sizeof message || message.version != shm::local_version)
                throw request_error{
                    EPROTO,
                    "the request is malformed: wrong size or protocol version; use the libsystole "
                    "of the daemon's release"};
            return message;
        }
    };

    /// `authorize` and `on_request` reject by throwing. The destructor does not call `on_closed`.
    struct handlers {
        std::function<void(const credentials&)> authorize;
        std::function<void(request&)> on_request;
        std::function<void(connection_id)> on_closed = [](connection_id) {};
    };

    /// Listens on `path`, replacing any file there, so the caller must hold the node's lock. `io` must
    /// outlive the server. Connections beyond `max_connections` are rejected. Throws std::system_error.
    local_server(boost::asio::io_context& io, std::filesystem::path path, std::size_t max_connections,
                 handlers callbacks);
    local_server(const local_server&) = delete;
    local_server& operator=(const local_server&) = delete;
    ~local_server();

    /// Closes connection `id`, if it is open, from a later handler. Safe to call inside a handler.
    void close_connection(connection_id id) const noexcept {
        if (const auto entry = connections_.find(id); entry != connections_.end())
            shutdown(entry->second.socket.get(), SHUT_RD);
    }

private:
    struct connection {
        os::descriptor socket;
        credentials caller;
        std::unique_ptr<descriptor_watcher> watcher;
    };

    void accept_connection();
    void read_request(connection_id id);

    boost::asio::io_context* io_;
    std::filesystem::path path_;
    std::size_t max_connections_;
    handlers callbacks_;
    os::descriptor listener_;
    descriptor_watcher listener_watcher_;
    std::map<connection_id, connection> connections_;
    std::uint64_t accepted_count_ = 0;
};

}  // namespace systole
