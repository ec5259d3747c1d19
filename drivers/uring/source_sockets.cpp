#include "drivers/uring/source_sockets.hpp"

#include <algorithm>
#include <cassert>

#include "engine/net/keys.hpp"

namespace systole::drivers {
namespace {

// Without IP_RECVERR the kernel reports success for a packet that it dropped because the device queue or the
// neighbour table was full. With it, one neighbour's ICMP error would fail the next send to another. A socket
// that is connected to itself matches no ICMP error, so it reports local drops only.
void enable_local_drop_errors(const os::descriptor& socket, const socket_address& bound_address) {
    if (connect(socket.get(), &bound_address.generic, bound_address.size()) < 0) return;  // loopback is down
    const bool is_v4 = bound_address.generic.sa_family == AF_INET;
    set_option(socket, is_v4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6}, is_v4 ? IP_RECVERR : IPV6_RECVERR, 1);
}

/// Fills `sockets` with sockets on `local_address` and free ports of the transport's source port range.
void open_source_sockets(const net::transport& transport, const net::ip_address& local_address,
                         std::span<os::descriptor> sockets) {
    const int family = get_address_family(local_address);
    std::array<sock_filter, 1> drop_all_filter{{BPF_STMT(BPF_RET | BPF_K, 0)}};
    const std::uint64_t port_count = transport.source_port_count;
    const std::uint64_t first_port_offset = net::random_stream::from_system().next() % port_count;
    for (std::uint64_t attempt_count = 0; os::descriptor & socket : sockets) {
        socket = open_single_family_socket(family, false);
        attach_program(socket, SO_ATTACH_FILTER, drop_all_filter);
        set_option(socket, IPPROTO_IP, IP_TTL, int{transport.min_tx_ttl});
        // With Don't Fragment set, the kernel does not generate an IP identification.
        set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
        if (family == AF_INET6)
            set_option(socket, IPPROTO_IPV6, IPV6_UNICAST_HOPS, int{transport.min_tx_ttl});
        for (bool is_bound = false; !is_bound; ++attempt_count) {
            const auto port = static_cast<std::uint16_t>(transport.first_source_port +
                                                         (first_port_offset + attempt_count) % port_count);
            const auto address = socket_address::from_endpoint({local_address, port}, family);
            is_bound = bind(socket.get(), &address.generic, address.size()) == 0;
            if (const int error = errno; !is_bound && attempt_count >= port_count) {
                os::throw_system_error(
                    fmt::format("cannot bind a {} source port from {} to {} on {}; check `local_address`",
                                transport.name, transport.first_source_port,
                                transport.first_source_port + port_count - 1, to_text(local_address)),
                    error);
            }
            // connect() fixes the source address, which only IP_PKTINFO can reset to the wildcard.
            if (is_bound && (local_address.is_v4() || !local_address.is_wildcard()))
                enable_local_drop_errors(socket, address);
        }
    }
}

template <class Value>
void write_control_message(msghdr& message, int level, int type, const Value& value) noexcept {
    auto* const header = static_cast<cmsghdr*>(message.msg_control);
    header->cmsg_len = CMSG_LEN(sizeof value);
    header->cmsg_level = level;
    header->cmsg_type = type;
    net::store(CMSG_DATA(header), value);
    message.msg_controllen = CMSG_SPACE(sizeof value);
}

}  // namespace

void source_sockets::open_missing(std::span<const net::endpoint> local_endpoints) {
    std::list<pool> new_pools;
    for (const auto& [address, port_number] : local_endpoints) {
        const net::transport_table::port_entry* const port = ports_.find_port(port_number);
        assert(port != nullptr);
        const std::size_t index = get_pool_index(port->protocol, address.is_v4(), address);
        if (pools_[index].load(std::memory_order_relaxed) != nullptr) continue;
        const auto match = std::ranges::find(new_pools, index, &pool::index);
        pool& entry = match != new_pools.end() ? *match : new_pools.emplace_back(pool{index, address});
        if (address != entry.bound_address || address.is_link_local())
            entry.bound_address = get_wildcard_address(get_address_family(address));
    }
    for (pool& entry : new_pools)
        open_source_sockets(transports_[entry.index / pool_kind_count], entry.bound_address, entry.sockets);
    for (const pool& entry : new_pools) pools_[entry.index].store(&entry, std::memory_order_release);
    open_pools_.splice(open_pools_.end(), new_pools);
}

void source_sockets::prepare_send(io_uring_sqe* request, net::tx_datagram& datagram,
                                  send_context& context) const noexcept {
    assert(datagram.has_source && static_cast<std::size_t>(datagram.protocol) < transports_.size());
    const auto [from, ifindex] = datagram.get_source();
    const bool is_v4 = datagram.to.address.is_v4();
    context.to = socket_address::from_endpoint(datagram.to, get_address_family(datagram.to.address));
    const pool* const source =
        pools_[get_pool_index(datagram.protocol, is_v4, from.address)].load(std::memory_order_acquire);
    const int socket = source == nullptr ? -1 : source->sockets[from.port % pool_size].get();
    const int flags = MSG_DONTWAIT | (ports_.is_single_hop(datagram.to.port) ? MSG_DONTROUTE : 0);
    if (source == nullptr ||
        (from.address == source->bound_address && !from.address.is_wildcard() && ifindex == 0)) {
        io_uring_prep_send(request, socket, datagram.data.data(), datagram.size, flags);
        return io_uring_prep_send_set_addr(request, &context.to.generic,
                                           static_cast<std::uint16_t>(context.to.size()));
    }
    context.payload = {datagram.data.data(), datagram.size};
    context.message = {&context.to, context.to.size(), &context.payload, 1, context.control.data()};
    if (is_v4) {
        write_control_message(context.message, IPPROTO_IP, IP_PKTINFO,
                              in_pktinfo{static_cast<int>(ifindex), {from.address.get_v4()}});
    } else {
        write_control_message(context.message, IPPROTO_IPV6, IPV6_PKTINFO,
                              in6_pktinfo{std::bit_cast<in6_addr>(from.address), ifindex});
    }
    io_uring_prep_sendmsg(request, socket, &context.message, static_cast<unsigned>(flags));
}

}  // namespace systole::drivers
