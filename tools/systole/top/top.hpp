#pragma once

#include <optional>
#include <string>

#include "tools/systole/status/listing.hpp"

namespace systole {

struct top_options {
    duration refresh_interval = 1s;
    std::optional<std::size_t>
        frame_count;             ///< If set, print this many frames instead of running full-screen.
    std::size_t row_count = 20;  ///< Peer rows in a printed frame.
    std::string filter;
    peer_order order = peer_order::worst;
};

/// Runs `systole top`. An empty `node` selects the only node on this host. With `is_json_output`,
/// `frame_count` or no terminal, it prints frames and returns whether the engine was running at the last one;
/// otherwise it runs full-screen and returns true. Throws client_error if the node does not exist.
bool run_top(const std::string& node, const top_options& options, bool is_json_output);

}  // namespace systole
