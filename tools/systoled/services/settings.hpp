#pragma once

#include <map>
#include <string>

#include "engine/time/time.hpp"
#include "tools/systoled/access.hpp"

namespace systole {

inline constexpr std::size_t max_services = 8192;

/// The `[services]` table.
struct service_settings {
    access_list users;                                 ///< May register any name that has no other owner.
    std::map<std::string, uid_t, std::less<>> owners;  ///< Names that are reserved for one user.
    duration grace = 10s;
};

}  // namespace systole
