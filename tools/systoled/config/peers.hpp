#pragma once

#include "tools/systoled/config/table.hpp"

namespace systole {

/// Returns the value of `name` in `table`. Throws config_error if it is missing or `is_valid` rejects it.
std::string read_name(const config_table& table, bool (*is_valid)(std::string_view) noexcept);

/// Reads [defaults], [[peer]] and [[fleet]] into `output`, whose `file` and `io` must be set. Throws
/// config_error.
void read_peers(const config_table& root, config& output);

}  // namespace systole
