#pragma once

#include <cassert>

#include "engine/protocols/bfd/protocol.hpp"
#include "engine/protocols/native/protocol.hpp"
#include "engine/shard/shard.hpp"

namespace systole {

template <peer_protocol... Protocols>
struct basic_protocol_list {
    using shard_type = basic_shard<typename Protocols::module_type...>;

    static constexpr std::size_t size = sizeof...(Protocols);

    static_assert(
        [] {
            std::uint8_t index = 0;
            return ((Protocols::module_type::protocol == net::protocol_id{index++}) && ...);
        }(),
        "a protocol's id is its position in the list");
    static_assert(size == shm::protocol_names.size());

    static constexpr std::array transports{Protocols::transport...};

    /// Calls `function` with an instance of the protocol `id`, which must be listed, and returns its result.
    template <std::size_t Index = 0>
    static auto visit(net::protocol_id id, const auto& function) {
        if constexpr (Index + 1 < size) {
            if (id != net::protocol_id{Index}) return visit<Index + 1>(id, function);
        }
        assert(id == net::protocol_id{Index});
        return function(std::tuple_element_t<Index, std::tuple<Protocols...>>{});
    }
};

// The protocols of a node. The two instantiations of the shard, here and in protocol_list.cpp, must match.
using protocol_list = basic_protocol_list<native_protocol, bfd_protocol>;
using shard = protocol_list::shard_type;
extern template class basic_shard<native_module, bfd_monitor>;

using shard_command = shard::any_command;

/// Indexed by `net::protocol_id`. Drivers receive it when they are opened.
inline constexpr const auto& protocol_transports = protocol_list::transports;

inline std::size_t get_capacity(net::protocol_id id, const shm::segment_geometry& geometry) noexcept {
    return protocol_list::visit(id, [&](auto protocol) { return protocol.get_capacity(geometry); });
}

// These call the function of the same name in the protocol of `peer`. Control thread only.

inline std::optional<std::uint32_t> get_required_shard(const peer_settings& peer,
                                                       std::uint32_t shard_count) noexcept {
    return protocol_list::visit(
        peer.protocol, [&](auto protocol) { return protocol.get_required_shard(peer, shard_count); });
}

inline std::optional<net::endpoint> get_listener(const peer_settings& peer) noexcept {
    return protocol_list::visit(peer.protocol, [&](auto protocol) { return protocol.get_listener(peer); });
}

inline std::string get_unique_key(const peer_settings& peer) {
    return protocol_list::visit(peer.protocol, [&](auto protocol) { return protocol.get_unique_key(peer); });
}

inline settings_difference compare_settings(const peer_settings& peer,
                                            const peer_settings& requested) noexcept {
    if (peer.protocol != requested.protocol) return settings_difference::requires_replacement;
    return protocol_list::visit(peer.protocol,
                                [&](auto protocol) { return protocol.compare_settings(peer, requested); });
}

}  // namespace systole
