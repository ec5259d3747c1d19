#pragma once

#include "engine/net/listener.hpp"
#include "engine/protocols/peer_settings.hpp"
#include "engine/shard/protocol_module.hpp"

namespace systole {

/// A protocol: its poll thread module, and the static functions with which the control thread assigns its
/// peers to shards and compares their settings. Every `peer_settings` passed to them is of this protocol.
template <class Protocol>
concept peer_protocol =
    protocol_module<typename Protocol::module_type> &&
    requires(const peer_settings& peer, shm::segment_geometry& geometry, std::uint32_t count) {
        // The protocol's ports and steering rule, from which drivers serve it.
        { Protocol::transport } -> std::convertible_to<net::transport>;

        // The private memory that one peer uses, in addition to its share of the peer table.
        { Protocol::bytes_per_peer } -> std::convertible_to<std::size_t>;

        // Sizes the protocol's part of `geometry` for `count` peers on the most loaded shard.
        { Protocol::reserve_capacity(geometry, count) };

        // The maximum number of the protocol's peers on one shard.
        { Protocol::get_capacity(geometry) } -> std::same_as<std::size_t>;

        // The index, below `count`, of the shard that must own the peer, or nullopt if any shard can.
        { Protocol::get_required_shard(peer, count) } -> std::same_as<std::optional<std::uint32_t>>;

        // The local endpoint on which drivers must listen for the peer, unless that is the listen address.
        { Protocol::get_listener(peer) } -> std::same_as<std::optional<net::endpoint>>;

        // Bytes that must differ between any two peers of a node, or an empty string.
        { Protocol::get_unique_key(peer) } -> std::same_as<std::string>;

        // The minimum gap between the peer's packets, from which the shard derives what counts as a stall.
        { Protocol::get_min_interval(peer) } -> std::same_as<duration>;

        // Compares current and requested settings, apart from their names, origins and host names.
        { Protocol::compare_settings(peer, peer) } -> std::same_as<settings_difference>;

        // The result may point into `peer.options`, which the registry keeps while the shard uses it.
        { Protocol::make_parameters(peer) } -> std::same_as<typename Protocol::module_type::peer_parameters>;
    };

}  // namespace systole
