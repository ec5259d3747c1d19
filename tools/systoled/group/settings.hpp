#pragma once

#include <filesystem>
#include <vector>

#include "engine/group/member_set.hpp"
#include "engine/net/endpoint.hpp"

namespace systole {

inline constexpr std::uint16_t default_group_port = 7381;

/// The `[group]` table.
struct group_settings {
    std::vector<std::string> names;  ///< Sorted. A member_index indexes this and `addresses`.
    std::vector<net::endpoint> addresses;
    group::member_index self_index = 0;
    std::filesystem::path state_dir;
};

}  // namespace systole
