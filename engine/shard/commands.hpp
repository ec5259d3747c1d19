#pragma once

#include "engine/shard/protocol_module.hpp"

// The commands that every shard executes. Each protocol module has a command type of its own as well.
namespace systole::command {

/// A detector and its window. Both remain valid until a later command replaces them or removes the peer.
struct detector_assignment {
    const detect::spec* spec;
    std::span<std::uint32_t> window;
};

/// Adds a peer whose label is already in the segment.
template <class Module>
struct add_peer {
    peer_change<typename Module::peer_parameters> change;
    detector_assignment detector;
    std::uint32_t generation;
};

/// Updates a peer whose label has already been updated. Without `detector` it keeps its own.
template <class Module>
struct update_peer {
    peer_change<typename Module::peer_parameters> change;
    std::optional<detector_assignment> detector;
};

struct remove_peer {
    peer_index peer;
};

/// Sets the minimum of the intervals of the shard's peers, or duration::max() if it has none.
struct set_min_interval {
    duration min_interval;
};

/// Makes every protocol end its sessions. A `grace` announces to monitors a restart within that time.
struct begin_shutdown {
    duration grace{};
};

}  // namespace systole::command
