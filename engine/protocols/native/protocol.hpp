#pragma once

#include "engine/protocols/native/module.hpp"
#include "engine/protocols/native/transport.hpp"
#include "engine/protocols/protocol.hpp"

namespace systole {

/// The native protocol, as `peer_protocol` describes it. Control thread only.
struct native_protocol {
    using module_type = native_module;

    static constexpr net::transport transport = native::transport;

    /// The stream, the handshake and the request timer.
    static constexpr std::size_t bytes_per_peer =
        sizeof(native_stream) + sizeof(native_handshake) + sizeof(instant);

    /// Every slot can hold a native session, on any shard.
    static void reserve_capacity(shm::segment_geometry& /*geometry*/, std::uint32_t /*peer_count*/) noexcept {
    }
    static std::size_t get_capacity(const shm::segment_geometry& geometry) noexcept {
        return geometry.slots_per_shard - geometry.reserved_slots_per_shard;
    }
    static std::optional<std::uint32_t> get_required_shard(const peer_settings& /*peer*/,
                                                           std::uint32_t /*shard_count*/) noexcept {
        return std::nullopt;
    }

    static std::optional<net::endpoint> get_listener(const peer_settings& /*peer*/) noexcept {
        return std::nullopt;
    }
    static std::string get_unique_key(const peer_settings& /*peer*/) { return {}; }

    static duration get_min_interval(const peer_settings& peer) noexcept {
        return peer.interval / make_parameters(peer).speedup;
    }

    static settings_difference compare_settings(const peer_settings& current,
                                                const peer_settings& requested) noexcept {
        // A request for services is steered to another shard of the sender, which has no such subscription.
        if (make_parameters(current).requests_services != make_parameters(requested).requests_services)
            return settings_difference::requires_replacement;
        const auto get_fields = [](const peer_settings& peer) {
            return std::tie(peer.address, peer.interval, peer.detector, peer.speedup, peer.watches_services);
        };
        return get_fields(current) == get_fields(requested) ? settings_difference::none
                                                            : settings_difference::updatable;
    }

    static subscription_parameters make_parameters(const peer_settings& peer) noexcept {
        if (peer.name.find('/') == std::string::npos) return {peer.interval, 1, peer.watches_services};
        // By default a busy service sends at most every 50 ms, which a host can keep up without tuning.
        const auto default_speedup =
            static_cast<std::uint8_t>(std::clamp<std::int64_t>(peer.interval / 50ms, 1, 5));
        return {peer.interval, peer.speedup != 0 ? peer.speedup : default_speedup};
    }
};

}  // namespace systole
