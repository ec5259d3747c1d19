#pragma once

#include <optional>
#include <string>

#include "engine/os/descriptor.hpp"

namespace systole {

/// Receives a child's sd_notify messages, and forwards them to the inherited NOTIFY_SOCKET if there is one.
/// Not thread-safe.
class notify_socket {
public:
    /// Throws std::system_error.
    notify_socket();

    /// The value for NOTIFY_SOCKET.
    [[nodiscard]] const std::string& get_name() const noexcept { return name_; }
    [[nodiscard]] int get() const noexcept { return socket_.get(); }

    /// Returns the next message, or nullopt if none is queued. Any process can send to the socket, so a
    /// message is returned as empty unless its sender is a descendant, the same user or root.
    std::optional<std::string> receive() const;

private:
    os::descriptor socket_;
    std::string name_;
    std::string upstream_path_;
};

}  // namespace systole
