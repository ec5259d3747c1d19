#pragma once

#include "tools/systoled/config/table.hpp"

namespace systole {

/// Reads `[metrics]`, if present. Throws config_error.
inline std::optional<metrics_settings> read_metrics(const config_table& root) {
    if (!root.contains("metrics")) return std::nullopt;
    const auto table = root.get_table("metrics", "[metrics]", {"listen", "peers"});
    constexpr std::string_view example = "\"127.0.0.1:9380\"";
    table.require_key("listen", example);
    metrics_settings metrics{*table.get_parsed("listen", example, [](const std::string& text) {
        return net::parse_endpoint(text, default_metrics_port);
    })};
    table.for_each_element<toml::value<std::string>>(
        "peers", R"(peers = ["router", "db*"])",
        [&](const auto& pattern) { metrics.peers.push_back(*pattern); });
    return metrics;
}

}  // namespace systole
