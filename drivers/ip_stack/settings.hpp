#pragma once

#include <optional>

#include "engine/net/ip.hpp"

namespace systole::drivers {

/// The link and routing parameters of an `ip_stack`.
struct ip_stack_settings {
    unsigned prefix_length = 24;  ///< of the listen address's subnet
    std::optional<net::ip_address> gateway;
    std::uint16_t vlan = 0;  ///< zero for untagged frames

    /// Whether `remote_address` is reachable from `listen_address` without the gateway.
    [[nodiscard]] bool is_on_link(const net::ip_address& listen_address,
                                  const net::ip_address& remote_address) const noexcept {
        return listen_address.has_same_prefix(remote_address, prefix_length) ||
               (!listen_address.is_v4() && remote_address.is_link_local());
    }
};

}  // namespace systole::drivers
