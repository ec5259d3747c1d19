#pragma once

#include <liburing.h>

#include <array>
#include <atomic>
#include <list>
#include <vector>

#include "drivers/uring/udp_socket.hpp"
#include "engine/net/listener.hpp"

namespace systole::drivers {

/// The send-only sockets for datagrams that have a source of their own. All shards share them.
///
/// Each transport has a pool of `pool_size` sockets for each address family, and a session's source port
/// selects one. With few sessions on a socket, packets that wait for a dead neighbour's MAC address cannot
/// fill the send buffer of live sessions. A pool never changes once it is open, because a session must keep
/// its source port.
///
/// If the sessions for which a pool is opened have one local address, it is bound to that address, and their
/// sends need no control message. Other sessions override the source address with IP_PKTINFO.
class source_sockets {
public:
    static constexpr std::size_t pool_size = 64;

    /// Storage that must stay valid until a send completes.
    struct send_context {
        socket_address to;
        iovec payload;
        msghdr message;
        alignas(cmsghdr) std::array<std::uint8_t, CMSG_SPACE(sizeof(in6_pktinfo))> control;
    };

    explicit source_sockets(std::span<const net::transport> transports)
        : transports_{transports}, ports_{transports}, pools_(transports.size() * pool_kind_count) {}

    /// Control thread. Opens the pools that sessions at `local_endpoints` need and that are not open yet.
    /// Throws std::runtime_error, and then changes nothing.
    void open_missing(std::span<const net::endpoint> local_endpoints);

    /// Any poll thread. Fills `request` to send `datagram`. If its pool is not open, the send fails.
    void prepare_send(io_uring_sqe* request, net::tx_datagram& datagram,
                      send_context& context) const noexcept;

private:
    /// IPv4, IPv6, and IPv6 from the wildcard address: IPV6_PKTINFO can replace a bound source address but,
    /// unlike IP_PKTINFO, cannot clear it.
    static constexpr std::size_t pool_kind_count = 3;

    struct pool {
        std::size_t index;
        net::ip_address bound_address;
        std::array<os::descriptor, pool_size> sockets;
    };

    static std::size_t get_pool_index(net::protocol_id protocol, bool is_v4,
                                      const net::ip_address& local_address) noexcept {
        const std::size_t kind = is_v4 ? 0 : local_address.is_wildcard() ? 2 : 1;
        return static_cast<std::size_t>(protocol) * pool_kind_count + kind;
    }

    std::span<const net::transport> transports_;
    net::transport_table ports_;
    std::vector<std::atomic<const pool*>> pools_;  // stored with release once the pool is complete
    std::list<pool> open_pools_;                   // control thread only
};

}  // namespace systole::drivers
