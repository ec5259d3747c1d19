#pragma once

#include "tools/systole/swarm/swarm.hpp"
#include "tools/systoled/config/config.hpp"

// The swarm's BFD mode: each peer is a BFD neighbour of one monitor, with its own address.
namespace systole {

/// Returns one session for each peer, at consecutive addresses; none if `options.bfd_monitor` is empty.
/// Throws std::invalid_argument for an invalid interval or address range.
std::vector<peer_settings> make_bfd_neighbours(const config& settings, const swarm_options& options);

/// Prints the [[peer]] tables with which the monitor watches `sessions`.
void print_peer_tables(std::span<const peer_settings> sessions);

/// Returns the BFD peer `peer` with both intervals set to `interval`. Throws std::invalid_argument if that is
/// out of range.
peer_settings make_session_with_interval(const peer_settings& peer, duration interval);

}  // namespace systole
