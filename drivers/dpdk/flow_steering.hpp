#pragma once

#include "engine/net/listener.hpp"

namespace systole::drivers {

/// Installs flow rules on the started `port` that send each datagram for `listen` to queue `1 + shard`, where
/// `rule` gives the shard. `vlan` is zero for untagged frames. If the device rejects a rule, removes all and
/// returns false.
bool steer_by_flow_rules(std::uint16_t port, const net::endpoint& listen, std::uint16_t vlan,
                         const net::steering_rule& rule, std::uint32_t shard_count);

/// Restricts receive-side scaling to `queue_count` queues from `first_queue`, if `port` supports that.
void set_rss_queues(std::uint16_t port, std::uint16_t first_queue, std::uint16_t queue_count);

}  // namespace systole::drivers
