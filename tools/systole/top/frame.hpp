#pragma once

#include "tools/systole/status/listing.hpp"
#include "tools/systole/status/styled.hpp"
#include "tools/systole/top/activity.hpp"

// Renders the sections of a `top` frame as styled text, independently of the terminal.
namespace systole::top {

struct display_properties {
    std::size_t width;
    bool has_unicode;
};

/// Returns the lines for the node, its peer counts, its group and up to `max_shard_count` shards. Shards with
/// an alert take priority, then those with the highest load.
std::vector<styled_line> draw_summary(const client::attachment& node, const client::state_counts& peer_counts,
                                      const activity_meter& meter, std::size_t max_shard_count,
                                      display_properties display);

/// Returns a heading and one line for each of `peers`. Columns that exceed `display.width` are omitted.
std::vector<styled_line> draw_peers(const shm::segment& segment, std::span<const peer_row> peers, instant now,
                                    display_properties display);

}  // namespace systole::top
