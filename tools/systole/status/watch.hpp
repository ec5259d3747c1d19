#pragma once

#include <string>
#include <vector>

namespace systole {

/// Runs `systole watch`: prints transitions, view changes and crossings of `thresholds` until the process is
/// terminated. An empty `node` selects the only node on this host. Throws if the node does not exist, a
/// threshold is invalid, or the output fails.
[[noreturn]] void watch_events(const std::string& node, const std::vector<double>& thresholds,
                               bool is_json_output);

}  // namespace systole
