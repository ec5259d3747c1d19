#pragma once

#include <net/if.h>

#include <memory>
#include <optional>
#include <vector>

#include "engine/net/datagram.hpp"

struct mnl_socket;

namespace systole::drivers {

/// Determines whether this host's links to its peers are up. It learns the interfaces from the routes to
/// peers that it receives from, so that it follows interface changes and ignores a management port. After
/// construction it is for one poll thread, and does not allocate or block.
class link_monitor {
public:
    /// `initial_interfaces` are monitored until a packet is received. Throws std::system_error.
    explicit link_monitor(std::vector<ifreq> initial_interfaces);

    void record_rx(const net::ip_address& peer) noexcept { last_rx_peer_ = peer; }

    /// Sets `health.is_up` if any monitored interface is running, and `health.has_down_link` if another is
    /// not.
    void poll_links(instant now, net::link_health& health) noexcept;

    /// Whether the route to `peer` uses an interface that is not running. While no link is known to be down,
    /// it makes at most `max_lookups_per_period` route lookups in 50 ms, and returns false for other peers.
    bool is_link_to_peer_down(const net::ip_address& peer) noexcept;

private:
    static constexpr std::size_t max_interfaces = 16;
    static constexpr std::size_t max_lookups_per_period = 64;

    [[nodiscard]] std::optional<ifreq> find_route_interface(const net::ip_address& peer) const noexcept;
    void refresh_flags(std::vector<ifreq>& interfaces) const noexcept;
    static void add_interface(const ifreq& interface, std::vector<ifreq>& interfaces) noexcept;

    std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> netlink_socket_;
    std::vector<ifreq> initial_interfaces_;
    std::vector<ifreq> rx_interfaces_;
    // These may include the default route's interface, so they do not make `is_up` true.
    std::vector<ifreq> probe_interfaces_;
    std::size_t remaining_lookup_count_ = max_lookups_per_period;
    bool has_loopback_peer_ = false;
    bool was_up_ = true;
    bool has_down_link_ = false;
    std::optional<net::ip_address> last_rx_peer_;
    instant next_lookup_time_;
};

}  // namespace systole::drivers
