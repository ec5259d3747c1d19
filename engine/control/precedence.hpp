#pragma once

#include "engine/shm/layout.hpp"

namespace systole {

/// What a source of peers may do to an existing peer.
enum class permission : std::uint8_t { none = 0, replace = 1, remove = 2, both = 3 };

/// The precedence among the sources of peers. A row is the source that acts, and a column is the origin of
/// the existing peer, both in the order of `shm::peer_origin`. Any source may add a name that is free.
inline constexpr auto precedence_table = [] {
    using enum permission;
    using row = std::array<permission, shm::peer_origin_names.size()>;
    // clang-format off
    return std::to_array<row>({
        // configured added    enrolled offered  member
        {both,        replace, replace, replace, replace},  // configured: the configuration file
        {remove,      remove,  remove,  remove,  none},     // added: `peer add` and `peer remove`
        {none,        none,    both,    none,    none},     // enrolled: discovery of hosts
        {none,        none,    none,    both,    none},     // offered: discovery of services
        {none,        none,    none,    none,    both},     // member: the group
    });
    // clang-format on
}();

static_assert(precedence_table.size() == shm::peer_origin_names.size());

constexpr bool is_permitted(permission action, shm::peer_origin source,
                            shm::peer_origin existing_origin) noexcept {
    const permission granted =
        precedence_table[static_cast<std::size_t>(source)][static_cast<std::size_t>(existing_origin)];
    return granted == action || granted == permission::both;
}

}  // namespace systole
