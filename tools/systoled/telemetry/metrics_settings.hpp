#pragma once

#include <vector>

#include "engine/net/endpoint.hpp"

namespace systole {

inline constexpr std::uint16_t default_metrics_port = 9380;

/// The `[metrics]` table of the configuration.
struct metrics_settings {
    net::endpoint listen;
    std::vector<std::string> peers;  ///< Shell patterns that select the peers with per-peer series.

    bool operator==(const metrics_settings&) const = default;
};

}  // namespace systole
