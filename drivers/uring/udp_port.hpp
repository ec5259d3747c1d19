#pragma once

#include <net/if.h>

#include <vector>

#include "drivers/uring/link_monitor.hpp"
#include "drivers/uring/udp_socket.hpp"
#include "engine/net/datagram.hpp"

namespace systole::drivers {

struct host_address {
    net::ip_address address;
    std::string interface;
    bool is_external;  ///< the interface is running and is not a loopback
};

std::vector<host_address> list_host_addresses();

/// Returns the interfaces that have `address`, or all external ones for a wildcard. Throws std::system_error.
std::vector<ifreq> find_interfaces(const net::ip_address& address);

/// One shard's sockets on the listen address, with their drop count and link state. Poll thread only, after
/// `open`.
class udp_port {
public:
    /// Returns one `udp_port` on `listen` for each shard. The kernel steers datagrams among them by `rule`.
    /// Throws std::runtime_error with the cause and the fix.
    static std::vector<udp_port> open(const net::endpoint& listen, const net::steering_rule& rule,
                                      std::size_t shard_count);

    /// Receives all datagrams, and sends all except probes.
    [[nodiscard]] int get_main_socket() const noexcept { return main_socket_.get(); }

    /// Sends probes. A datagram to a dead neighbour is charged to its socket for seconds while it waits for
    /// ARP. On the main socket, a few hundred would fill the send buffer and block this node's heartbeats.
    [[nodiscard]] int get_probe_socket() const noexcept { return probe_socket_.get(); }

    [[nodiscard]] int get_family() const noexcept { return family_; }
    [[nodiscard]] std::size_t get_queue_depth() const noexcept {
        return get_socket_queue_depth(main_socket_);
    }

    void record_rx(const net::ip_address& peer) noexcept { link_monitor_.record_rx(peer); }
    bool is_link_to_peer_down(const net::ip_address& peer) noexcept {
        return link_monitor_.is_link_to_peer_down(peer);
    }
    net::link_health poll_health(instant now) noexcept {
        net::link_health health{drops_.update(main_socket_)};
        link_monitor_.poll_links(now, health);
        return health;
    }

private:
    explicit udp_port(const net::endpoint& listen);

    int family_;
    os::descriptor main_socket_;
    os::descriptor probe_socket_;
    link_monitor link_monitor_;
    socket_drop_counter drops_;
};

}  // namespace systole::drivers
