#pragma once

#include <list>

#include "tools/systoled/config/config.hpp"
#include "tools/systoled/poll_thread.hpp"

namespace systole {

using drivers::driver_list;

/// The opened I/O driver of a node. Its functions are for the control thread.
class driver_set {
public:
    /// Opens the driver that `io` selects. `max_neighbours` is the maximum number of hosts that the node
    /// exchanges packets with. Throws std::runtime_error with the cause and the fix.
    driver_set(const io_settings& io, std::size_t max_neighbours);

    /// Call before adding sessions of a protocol that has its own ports, with the local endpoint of each. The
    /// shards may be running. Idempotent. Throws std::exception with the cause and the fix, and then changes
    /// nothing.
    void open_listeners(std::span<const net::endpoint> local_endpoints) const;

    driver_list shard_drivers;  ///< indexed by shard

private:
    decltype(drivers::queue_set::open_listeners) open_device_listeners_;
};

/// Returns a `driver_set` in which the listeners that `peers` need are open.
driver_set open_drivers(const io_settings& io, std::size_t max_neighbours,
                        std::span<const peer_settings> peers);

/// Runs each shard of a node on its own poll thread. Its functions are for the control thread.
class running_node {
public:
    /// `local_node` and `io_drivers` must outlive this object. Shard N is pinned to `cores[N]`, unless
    /// `cores` is empty. Throws if a thread cannot be started or pinned.
    running_node(node& local_node, const driver_set& io_drivers, shm::node_header& header,
                 const std::vector<unsigned>& cores);

    /// Wakes sleeping shards, so that they process their command queues.
    void wake_shards() const noexcept;

    /// Has the shards send a goodbye, or a grace notice if `grace` is not zero. Waits up to 3 s for that, and
    /// joins the threads.
    void shut_down(duration grace = 0ns);

private:
    node* node_;
    const driver_set* io_drivers_;
    std::list<poll_thread> threads_;
};

}  // namespace systole
