#pragma once

#include "drivers/driver.hpp"
#include "engine/protocols/protocol_list.hpp"

namespace systole {

/// Runs one receive, step and transmit cycle of `owner_shard` on `io_driver`. Returns whether the RX queue
/// has a backlog. Poll thread only.
inline bool run_poll_step(shard& owner_shard, drivers::driver& io_driver, instant now) noexcept {
    net::rx_burst rx_batch = io_driver.receive(now);
    if (owner_shard.should_query_health(now)) rx_batch.health = io_driver.poll_health(now);
    owner_shard.step(now, rx_batch);
    if (const auto tx_batch = owner_shard.get_pending_datagrams(); !tx_batch.empty()) {
        io_driver.send(tx_batch, now);
        owner_shard.handle_tx_completions(now);
    }
    return !rx_batch.is_drained;
}

}  // namespace systole
