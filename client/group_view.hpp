#pragma once

#include "client/attachment.hpp"

// Reads the group's view from the view table, and computes its staleness from the reader's clock. A function
// that takes `node` reattaches it if the engine has restarted, so only one thread at a time may pass a given
// `node`. It throws `client_error`: ENOTSUP if the node is in no group, EPROTO if the table is corrupt, and
// EAGAIN if no read was consistent for 1 s.
namespace systole::client {

struct group_view {
    std::uint64_t epoch = 0;
    bool is_stale = true;  ///< no majority has confirmed the view within the last second
    bool is_voting = false;
    std::uint32_t member_count = 0;
    instant publish_time;
    shm::name_text leader;
};

struct shared_verdict {
    std::uint32_t suspecting_count = 0;  ///< number of members that suspect the peer
    bool is_failed = false;
};

group_view read_view(attachment& node);

/// Returns the view, and stores its verdict on `peer` in `verdict`.
group_view read_view(attachment& node, std::string_view peer, shared_verdict& verdict);

/// Returns the view, and stores its failed set, unsorted, in `failed_names`. The names point into the mapping
/// and are valid until `node` reattaches.
group_view read_view(attachment& node, std::vector<std::string_view>& failed_names);

/// Waits until the epoch, the leader or the staleness differs from `known_view`, and returns the new view.
/// Returns nullopt at `deadline`, or if a signal handler ran.
std::optional<group_view> wait_for_view(attachment& node, const group_view& known_view, instant deadline);

/// Returns the newest verdict in `entry`, which may be null. Its view may not have been published yet.
inline shared_verdict get_latest_verdict(const shm::view_entry* entry) noexcept {
    if (entry == nullptr) return {};
    const shm::group_verdict verdict = entry->verdict.get();
    return {static_cast<std::uint32_t>(verdict.suspecting_count), verdict.is_failed != 0};
}

}  // namespace systole::client
