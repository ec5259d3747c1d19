#pragma once

#include <string>
#include <utility>
#include <vector>

#include "client/event_stream.hpp"
#include "engine/group/name_list.hpp"

namespace systole {

/// Converts the engine's events, which refer to slots, into verdict changes by peer name for the group
/// member. For use by one thread.
class verdict_feed {
public:
    /// The mapping of `segment` must outlive the feed.
    explicit verdict_feed(const shm::segment& segment) : segment_{segment} {}

    /// Records the verdict changes that `event` implies. After a ring overrun it scans for reused slots.
    void process_event(const client::event& event);

    /// Returns the changes since the previous call, oldest first.
    group::name_list take_changes() { return std::exchange(changes_, {}); }

private:
    struct reported_peer {
        std::string name;
        std::uint32_t generation = 0;
        group::verdict verdict = group::verdict::abstain;
    };

    void report_state(shm::slot_id slot, std::uint32_t generation, peer_state state);
    void set_verdict(reported_peer& peer, group::verdict new_verdict);

    shm::segment segment_;
    std::vector<reported_peer> reported_peers_;  ///< Indexed by slot.
    group::name_list changes_;
};

}  // namespace systole
