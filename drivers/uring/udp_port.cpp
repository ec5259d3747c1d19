#include "drivers/uring/udp_port.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <cassert>
#include <memory>

namespace systole::drivers {
namespace {

os::descriptor open_bound_socket(const net::endpoint& listen, bool is_shared) {
    const int family = get_address_family(listen.address);
    os::descriptor socket = open_udp_socket(family, is_shared);
    bind_socket(socket, socket_address::from_endpoint(listen, family), "listen");
    return socket;
}

}  // namespace

std::vector<host_address> list_host_addresses() {
    ifaddrs* first_entry = nullptr;
    os::check_syscall(getifaddrs(&first_entry), "cannot list the network interfaces");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner{first_entry, freeifaddrs};
    std::vector<host_address> addresses;
    for (const ifaddrs* entry = first_entry; entry != nullptr; entry = entry->ifa_next) {
        const auto* const local_address = reinterpret_cast<const socket_address*>(entry->ifa_addr);
        if (local_address == nullptr ||
            (local_address->generic.sa_family != AF_INET && local_address->generic.sa_family != AF_INET6))
            continue;
        const bool is_external = (entry->ifa_flags & (IFF_LOOPBACK | IFF_RUNNING)) == IFF_RUNNING;
        addresses.push_back({local_address->to_endpoint().address, entry->ifa_name, is_external});
    }
    return addresses;
}

std::vector<ifreq> find_interfaces(const net::ip_address& address) {
    std::vector<ifreq> interfaces;
    for (const host_address& entry : list_host_addresses()) {
        if (address.is_wildcard() ? entry.is_external : entry.address == address)
            entry.interface.copy(interfaces.emplace_back().ifr_name, IFNAMSIZ - 1);
    }
    return interfaces;
}

std::vector<udp_port> udp_port::open(const net::endpoint& listen, const net::steering_rule& rule,
                                     std::size_t shard_count) {
    assert(shard_count > 0);
    // SO_REUSEPORT would silently share the port with a second daemon, so first check that an exclusive bind
    // works.
    open_bound_socket(listen, false);

    // The steering program indexes sockets in the order of binding, so the probe sockets are bound last.
    std::vector<udp_port> ports;
    while (ports.size() < shard_count) ports.push_back(udp_port{listen});
    attach_steering_program(ports.front().main_socket_, rule, ports.front().family_, shard_count);
    for (udp_port& port : ports) {
        port.probe_socket_ = open_bound_socket(listen, true);
        // Without IP_RECVERR, a request that is dropped because the device queue or the neighbour table is
        // full is reported as sent, and its peer would become suspect.
        set_option(port.probe_socket_, IPPROTO_IP, IP_RECVERR, 1);
        if (!listen.address.is_v4()) set_option(port.probe_socket_, IPPROTO_IPV6, IPV6_RECVERR, 1);
    }
    return ports;
}

udp_port::udp_port(const net::endpoint& listen)
    : family_{get_address_family(listen.address)},
      main_socket_{open_bound_socket(listen, true)},
      link_monitor_{find_interfaces(listen.address)} {
    configure_rx_socket(main_socket_);
}

}  // namespace systole::drivers
