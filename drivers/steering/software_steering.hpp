#pragma once

#include "drivers/driver.hpp"
#include "engine/net/listener.hpp"

namespace systole::drivers {

/// Software steering: turns a device's `queues` into one driver for each of `shard_count` shards.
///
/// A shard's driver returns exactly the datagrams that the steering rules of `transports` assign to it, on
/// whichever queue they arrived. Steering by the device is only an optimisation. Each queue has one
/// single-producer, single-consumer ring to each shard, and there are two kinds of queue:
///
/// - A steered queue belongs to one shard, which reads it without a lock or a copy. That shard forwards any
///   missteered datagram through the rings. If it stalls, only shards that have received such datagrams wait.
/// - A shared queue is polled under a try-lock, and all its datagrams go through the rings. It has a primary
///   reader, and any other shard takes over when that one has not polled it for 20 us.
///
/// Each burst carries an `rx_progress`: the time up to which every queue that feeds the shard has been read.
/// The observation clock does not advance past it. A shard that stalls while it holds a queue's lock thus
/// makes the shards that depend on the queue blind, and causes no false suspicion. A full ring drops
/// datagrams, which count in the `rx_drop_count` of the ring's shard only.
///
/// A shard sends on its steered queue. Without one, it locks a shared queue, and reports `busy` if it cannot.
/// With one shard and one queue, the queue's own driver is returned.
///
/// Call on the control thread, before the poll threads start. Throws if the rings cannot be allocated.
driver_list make_shard_drivers(queue_set queues, std::size_t shard_count,
                               std::span<const net::transport> transports);

}  // namespace systole::drivers
