#pragma once

#include <span>

#include "tools/systole/status/listing.hpp"

namespace systole {

using peer_history = std::vector<shm::transition>;

/// Returns, for each of `peers`, the transitions that are still in its shard's ring, oldest first. They
/// include those from before this process started and those between two refreshes.
std::vector<peer_history> read_histories(const shm::segment& segment, std::span<const peer_row> peers);

/// Returns the peer's most severe state in each of `bucket_count` consecutive periods of `bucket_width`, the
/// last of which contains `now`. A period before the start of `history` is nullopt.
std::vector<std::optional<peer_state>> compute_worst_states(const peer_row& peer, const peer_history& history,
                                                            std::size_t bucket_count, duration bucket_width,
                                                            instant now);

}  // namespace systole
