#pragma once

#include <string>

namespace systole {

struct status_request;

/// Runs `systole status`. An empty `node` selects the only node on this host. Returns whether the engine is
/// running; false also if the node does not exist. Throws if the segment is unreadable, the requested peer
/// does not exist, or the output fails.
bool print_status(const std::string& node, const status_request& request, bool is_json_output);

}  // namespace systole
