#pragma once

#include "client/attachment.hpp"
#include "client/table_scan.hpp"

namespace systole {

/// Produces a node's Prometheus metrics. Each scrape reads the segment as an ordinary reader, so the values
/// are current and there is no cost between scrapes.
class metrics_source {
public:
    /// The maximum number of peers with per-peer series. The rest are counted in `systole_omitted_peers`.
    static constexpr std::size_t max_exported_peers = 50'000;

    /// `peers` holds the shell patterns that select the peers with per-peer series.
    metrics_source(client::attachment node, const std::vector<std::string>& peers);

    /// Returns the metrics in the Prometheus text format. Runs on the metrics server's thread. Throws
    /// os::out_of_memory if the per-peer series do not fit in memory, or client_error if the group view
    /// cannot be read.
    [[nodiscard]] std::string scrape() const;

private:
    client::attachment node_;
    client::name_patterns peer_patterns_;
    std::chrono::system_clock::time_point start_time_ = std::chrono::system_clock::now();
};

}  // namespace systole
