#pragma once

#include <thread>

#include "engine/shm/segment_file.hpp"
#include "tools/systoled/config/config.hpp"
#include "tools/systoled/group/node.hpp"

namespace systole {

class peer_sources;

/// The daemon's membership in a group. One thread follows the engine's events as an ordinary reader, and
/// another runs the member, so that neither a slow disk nor a mass failure delays a shard. All functions are
/// for the control thread.
class group_service {
public:
    /// Construct it before `file` is published, so that no reader sees a view older than the stored one.
    /// `settings.group` must be set. Throws what group_node's constructor throws.
    group_service(const config& settings, const shm::segment_file& file);

    /// Starts both threads. Call it once, after the segment is published.
    void start();

    /// Adds each member as a peer at its announced heartbeat endpoint, unless the configuration lists it.
    /// Call it several times a second.
    void watch_members(peer_sources& peers);

    void set_keys(const std::vector<net::cluster_key>& keys) { keys_.set(keys); }

private:
    group_settings settings_;

    shared_keys keys_;
    shm::segment segment_;
    shm::view_table_writer view_writer_;

    std::mutex heartbeat_endpoints_mutex_;
    std::vector<std::optional<net::endpoint>> heartbeat_endpoints_;  // by member, as each announced it
    instant connect_deadline_ = instant::max();

    group_node member_;
    std::jthread member_thread_;
    std::jthread follower_thread_;
};

}  // namespace systole
