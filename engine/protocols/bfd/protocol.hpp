#pragma once

#include "engine/protocols/bfd/monitor.hpp"
#include "engine/protocols/bfd/transport.hpp"
#include "engine/protocols/protocol.hpp"

// Control thread only.
namespace systole {

/// Returns the settings of a peer named `name` that is watched by the BFD session `session`.
peer_settings make_bfd_peer(std::string name, bfd_settings session);

/// Returns the session settings of `peer`, or null if it is not a BFD peer.
inline const bfd_settings* find_bfd_settings(const peer_settings& peer) noexcept {
    return peer.protocol == bfd::protocol ? static_cast<const bfd_settings*>(peer.options.get()) : nullptr;
}

/// BFD, as `peer_protocol` describes it.
struct bfd_protocol {
    using module_type = bfd_monitor;

    static constexpr net::transport transport = bfd::transport;

    /// An upper bound on the session, its index entries and the registry's copy of its settings.
    static constexpr std::size_t bytes_per_peer = 1024;

    /// How many sessions each shard can take at run time, beyond those of the fullest shard at start-up.
    static constexpr std::uint32_t spare_session_count = 4096;

    static void reserve_capacity(shm::segment_geometry& geometry, std::uint32_t peer_count) noexcept {
        geometry.bfd_sessions_per_shard =
            std::min(peer_count + spare_session_count, geometry.slots_per_shard);
    }
    static std::size_t get_capacity(const shm::segment_geometry& geometry) noexcept {
        return geometry.bfd_sessions_per_shard;
    }

    /// A packet with no Your Discriminator is steered by its source address, so the session must be there.
    static std::optional<std::uint32_t> get_required_shard(const peer_settings& peer,
                                                           std::uint32_t shard_count) noexcept;

    static std::optional<net::endpoint> get_listener(const peer_settings& peer) noexcept;

    /// The addresses, port and interface by which a packet with no Your Discriminator finds the session.
    static std::string get_unique_key(const peer_settings& peer);

    static duration get_min_interval(const peer_settings& peer) noexcept;
    static settings_difference compare_settings(const peer_settings& current,
                                                const peer_settings& requested) noexcept;
    static bfd_monitor::peer_parameters make_parameters(const peer_settings& peer) noexcept;
};

}  // namespace systole
