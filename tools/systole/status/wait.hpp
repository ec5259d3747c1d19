#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/shm/verdict.hpp"
#include "engine/time/time.hpp"

namespace systole {

/// Runs `systole wait`. Returns whether `peer` was in one of `expected_states` within `timeout`; nullopt is
/// no limit. An empty `node` selects the only node on this host. Neither the node nor the peer need exist
/// yet.
bool wait_for_state(const std::string& node, const std::string& peer,
                    const std::vector<peer_state>& expected_states, std::optional<duration> timeout,
                    bool is_json_output);

}  // namespace systole
