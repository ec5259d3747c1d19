#pragma once

#include <nlohmann/json.hpp>

#include <cstdio>

#include "tools/cli/output.hpp"

namespace systole {

using json = nlohmann::ordered_json;

/// Serializes `value` on one line. Invalid UTF-8, as in a file name or a damaged segment, becomes U+FFFD.
inline std::string to_json_text(const json& value) {
    return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

/// Prints `value` as one line and flushes. Throws std::system_error if the write fails.
inline void print_json_line(const json& value) {
    std::puts(to_json_text(value).c_str());
    flush_output();
}

}  // namespace systole
