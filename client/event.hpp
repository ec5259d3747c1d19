#pragma once

#include "engine/shm/layout.hpp"

namespace systole::client {

/// A transition, a threshold crossing or recovery, or a notice that the reader was lapped.
struct event {
    /// Transitions were lost; the next events report the changed states. The other fields are unset.
    bool is_lapped = false;
    peer_state from = peer_state::unknown;
    peer_state to = peer_state::unknown;
    state_reason reason = state_reason::starting;
    shm::slot_id slot{};
    std::uint32_t generation = 0;
    instant time;

    // Set only by `threshold_tracker`.
    double threshold = 0;  ///< positive for a crossing or recovery, for which `from` equals `to`
    double level = 0;
    bool is_recovery = false;  ///< the level fell below `threshold`
};

}  // namespace systole::client
