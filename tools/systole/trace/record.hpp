#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/time/time.hpp"

namespace systole::trace {

struct record_request {
    std::vector<std::string> peers;  ///< empty selects all peers
    std::string output_path;         ///< must not exist yet; empty selects standard output
    std::optional<duration> recording_duration;
};

/// Records arrivals from the running `node` until `recording_duration` elapses or SIGINT, SIGTERM or SIGHUP
/// arrives, then prints the counts. Throws std::runtime_error for an unknown peer, an I/O error, or if the
/// engine stops; the rows recorded until then are written first. Call it on the main thread.
void record_arrivals(const std::string& node, const record_request& request, bool is_json_output);

}  // namespace systole::trace
