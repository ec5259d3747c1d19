#pragma once

#include <deque>
#include <vector>

#include "engine/control/profile_pool.hpp"

// Control thread only.
namespace systole {

/// A host name and its current address, which is a wildcard until the name has been resolved. The daemon
/// keeps resolving the name for as long as a peer refers to this object.
struct resolved_host {
    std::string name;
    net::ip_address address;
};

/// The settings that the registry applies to discovered peers and to group members.
struct registry_policy {
    peer_settings defaults;
    std::size_t max_enrolled = 0;
    duration forget_after = 24h;  ///< a discovered peer is removed once it has been down for this long
};

/// Gives one peer the settings `*settings`.
struct peer_assignment {
    const peer_settings* settings;
    profile_reservation reserved_profile;       ///< empty if an updated peer keeps its profile
    std::shared_ptr<const resolved_host> host;  ///< null for a peer without a host name
    shm::slot_id slot{};                        ///< of a peer that is updated
    std::uint8_t shard_index = 0;               ///< of a peer that is added
};

struct change_counts {
    std::size_t added_count = 0;
    std::size_t changed_count = 0;
    std::size_t removed_count = 0;
};

/// A change of the peer table that has been validated, and whose resources are reserved. It is valid until
/// the registry applies any other plan. Destroying it releases the reservations and changes nothing.
struct change_plan {
    /// Applied in this order, so that additions can use the slots and paths that removals free.
    std::vector<shm::slot_id> removals;
    std::vector<peer_assignment> updates;
    std::vector<peer_assignment> additions;

    /// The local endpoints on which the drivers must listen before the plan is applied.
    std::vector<net::endpoint> listeners;

    change_counts counts;
    duration start_jitter{};                ///< the first packets to the peers are spread over this
    std::optional<registry_policy> policy;  ///< replaces the registry's
    std::uint64_t table_version = 0;        ///< the number of plans applied before this one was made

    /// The assignments point into these. Moving either container leaves its elements in place.
    std::vector<peer_settings> configured_peers;
    std::deque<peer_settings> derived_peers;

    [[nodiscard]] bool empty() const noexcept {
        return removals.empty() && updates.empty() && additions.empty() && !policy;
    }
};

}  // namespace systole
