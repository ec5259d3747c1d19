#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/net/datagram.hpp"

namespace systole::drivers {

struct driver_traits {
    std::size_t queue_depth;  ///< the maximum number of packets that can be queued for `receive`
    bool can_wake_on_rx;      ///< `wait` returns when a packet arrives
};

/// The packet I/O of one shard, or of one device queue.
///
/// A driver carries UDP datagrams and knows protocols only as `net::transport` data. A datagram with
/// `has_source` is sent from its own source, and any other from the node's listen address. A received
/// datagram has `to.port == 0` if it arrived at the listen address.
///
/// A shard counts silence as evidence only while it could have received. A driver must therefore never set
/// `is_drained` while older packets are queued, and must report every drop and link failure that it can see.
///
/// `get_traits` and `wake` are for any thread, and all other functions for the poll thread. After `attach`,
/// they do not allocate or log, and only `wait` blocks. Calls are per burst, so virtual dispatch is
/// negligible.
class driver {
public:
    driver() = default;
    driver(const driver&) = delete;
    driver& operator=(const driver&) = delete;
    virtual ~driver() = default;

    [[nodiscard]] virtual driver_traits get_traits() const noexcept = 0;

    /// Called before the other poll-thread functions. Throws std::exception on failure.
    virtual void attach() {}

    /// Returns up to `net::max_burst_size` datagrams, which stay valid until the next `receive` or `wait`.
    /// `now` was read before this call.
    virtual net::rx_burst receive(instant now) noexcept = 0;

    /// Sends `datagrams` and sets the `status` of each.
    virtual void send(std::span<net::tx_datagram> datagrams, instant now) noexcept = 0;

    virtual net::link_health poll_health(instant now) noexcept = 0;

    /// Sleeps until `deadline` at the latest.
    virtual void wait(instant deadline) noexcept = 0;

    /// Interrupts `wait`, if the driver supports that.
    virtual void wake() noexcept {}
};

using driver_list = std::vector<std::unique_ptr<driver>>;

/// The queues of an opened device. `make_shard_drivers` turns them into one driver for each shard.
struct queue_set {
    /// Empty, or one for each shard, to which the device steers that shard's packets.
    driver_list steered_queues;

    /// These receive all other packets. Any poll thread may use one, but only one thread at a time.
    driver_list shared_queues;

    bool has_device_wide_drop_count = false;  ///< each queue's `rx_drop_count` covers all queues

    /// Control thread, also while the queues are polled. Makes the device receive at, and send from, the
    /// local endpoint of each session that is about to be added. An address may be a wildcard if the kernel
    /// routes for the driver; a port must be one of a transport's `ports`. Endpoints that are open already
    /// need no change, and none is ever closed. A queue sees the result in its next call, without locking or
    /// allocating. Throws std::exception with the cause and the fix, and then changes nothing.
    std::function<void(std::span<const net::endpoint> local_endpoints)> open_listeners;
};

}  // namespace systole::drivers
