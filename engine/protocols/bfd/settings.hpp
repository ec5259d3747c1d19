#pragma once

#include <memory>

#include "engine/protocols/bfd/session.hpp"

namespace systole {

inline constexpr duration min_bfd_interval = 1ms;
inline constexpr duration max_bfd_interval = 60s;

/// The addresses of a session. Two sessions of a node differ in an address, the port or the interface.
struct bfd_path {
    net::endpoint remote;       ///< its port selects single-hop or multihop
    net::ip_address local;      ///< with a wildcard, the route selects the source address
    std::uint32_t ifindex = 0;  ///< the kernel's interface index, or zero for any
    std::uint8_t min_ttl = bfd::max_ttl;
    bool is_point_to_point = false;  ///< packets are matched by interface, whatever their source

    [[nodiscard]] bool is_multihop() const noexcept { return remote.port == bfd::multihop_port; }

    /// The local endpoint at which the remote system's packets arrive.
    [[nodiscard]] net::endpoint get_listen_endpoint() const noexcept { return {local, remote.port}; }

    bool operator==(const bfd_path&) const = default;
};

/// The settings of one BFD peer. They are immutable once the peer has been added.
struct bfd_settings {
    bfd_path path;
    bfd_timers timers;
    bool is_passive = false;
    std::shared_ptr<const bfd::authentication> auth;
};

}  // namespace systole
