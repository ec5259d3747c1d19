#pragma once

#include <memory>
#include <string>

#include "engine/shm/layout.hpp"

// Control thread only.
namespace systole {

/// How one peer is watched. The default protocol is the first in the list of protocols.
struct peer_settings {
    std::string name;
    net::endpoint address;
    duration interval = 100ms;
    std::string detector = "default";
    std::uint8_t speedup = 0;  ///< a busy service may divide its interval by up to this; zero for the default
    bool watches_services = false;  ///< all the services of this node are watched too
    shm::peer_origin origin = shm::peer_origin::configured;
    net::protocol_id protocol{};
    std::shared_ptr<const void> options;  ///< further settings, of a type that `protocol` defines, or null
    std::string host;                     ///< the host name that `address` is resolved from, or empty
};

/// What it takes to bring a running peer from its current settings to requested ones.
enum class settings_difference : std::uint8_t {
    none,
    updatable,             ///< the peer keeps its slot, its state and readers' handles
    requires_replacement,  ///< the peer is removed and added again
};

}  // namespace systole
