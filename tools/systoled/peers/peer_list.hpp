#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "tools/systoled/peers/destination.hpp"

namespace systole {

/// One row of a peer list. Its views are valid only during the `on_peer` call.
struct peer_list_entry {
    std::string_view name;  ///< empty if the list has only addresses
    std::string_view address;
    std::uint32_t line;

    /// Returns the peer's name, which defaults to its host or address, and its destination. `default_port`
    /// applies if `address` has no port. Throws std::invalid_argument for an invalid name or address.
    std::pair<std::string, destination> parse(std::uint16_t default_port) const;
};

/// Calls `on_peer` for each peer in the list file at `path` (format: docs/configuration.md). Throws
/// std::system_error if the file cannot be read. An invalid row, or std::invalid_argument from `on_peer`, is
/// thrown as a config_error with the line number. Any thread may call it.
void read_peer_list(const std::filesystem::path& path,
                    const std::function<void(const peer_list_entry&)>& on_peer);

}  // namespace systole
