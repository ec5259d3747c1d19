#pragma once

#include "tools/systoled/config/table.hpp"

// Parsing of the [io] table.
namespace systole {

inline net::endpoint to_endpoint(const std::string& text) { return net::parse_endpoint(text); }

io_settings read_io(const config_table& root);

}  // namespace systole
