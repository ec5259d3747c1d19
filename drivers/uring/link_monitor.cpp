#include "drivers/uring/link_monitor.hpp"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "engine/os/descriptor.hpp"

namespace systole::drivers {
namespace {

bool is_loopback(const ifreq& interface) noexcept { return (interface.ifr_flags & IFF_LOOPBACK) != 0; }
bool is_running(const ifreq& interface) noexcept { return (interface.ifr_flags & IFF_RUNNING) != 0; }

/// An attribute callback that stores RTA_OIF in the ifreq at `interface`.
int read_output_interface(const nlattr* attribute, void* interface) noexcept {
    if (mnl_attr_get_type(attribute) != RTA_OIF) return MNL_CB_OK;
    static_cast<ifreq*>(interface)->ifr_ifindex = static_cast<int>(mnl_attr_get_u32(attribute));
    return MNL_CB_STOP;
}

}  // namespace

link_monitor::link_monitor(std::vector<ifreq> initial_interfaces)
    : netlink_socket_{mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK), mnl_socket_close},
      initial_interfaces_{std::move(initial_interfaces)} {
    if (netlink_socket_ == nullptr) os::throw_system_error("cannot open a netlink socket for route lookups");
    rx_interfaces_.reserve(max_interfaces);
    probe_interfaces_.reserve(max_interfaces);
}

void link_monitor::poll_links(instant now, net::link_health& health) noexcept {
    const bool is_due = now >= next_lookup_time_;
    if (is_due) remaining_lookup_count_ = max_lookups_per_period;
    if (const auto interface =
            last_rx_peer_ && (is_due || !was_up_) ? find_route_interface(*last_rx_peer_) : std::nullopt) {
        has_loopback_peer_ |= is_loopback(*interface);
        if (!is_loopback(*interface)) add_interface(*interface, rx_interfaces_);
    }
    if (is_due) next_lookup_time_ = now + 50ms;
    last_rx_peer_.reset();

    refresh_flags(rx_interfaces_);
    refresh_flags(probe_interfaces_);
    const bool should_use_initial = rx_interfaces_.empty() && !has_loopback_peer_;
    if (should_use_initial) refresh_flags(initial_interfaces_);
    const std::vector<ifreq>& monitored_interfaces =
        should_use_initial ? initial_interfaces_ : rx_interfaces_;
    health.is_up = was_up_ =
        monitored_interfaces.empty() || std::ranges::any_of(monitored_interfaces, is_running);
    health.has_down_link = has_down_link_ =
        health.is_up && !(std::ranges::all_of(probe_interfaces_, is_running) &&
                          std::ranges::all_of(rx_interfaces_, is_running));
}

bool link_monitor::is_link_to_peer_down(const net::ip_address& peer) noexcept {
    if (!has_down_link_ && remaining_lookup_count_ == 0) return false;
    remaining_lookup_count_ -= remaining_lookup_count_ > 0;
    const auto interface = find_route_interface(peer);
    if (!interface) return has_down_link_;  // the route may have been removed when its link went down
    if (!is_loopback(*interface)) add_interface(*interface, probe_interfaces_);
    return !is_running(*interface);
}

// A deleted interface is forgotten and does not count as down: it may be the veth of a container that has
// exited.
void link_monitor::refresh_flags(std::vector<ifreq>& interfaces) const noexcept {
    const int socket = mnl_socket_get_fd(netlink_socket_.get());
    for (auto entry = interfaces.begin(); entry != interfaces.end();)
        entry = ioctl(socket, SIOCGIFFLAGS, &*entry) == 0 ? entry + 1 : interfaces.erase(entry);
}

void link_monitor::add_interface(const ifreq& interface, std::vector<ifreq>& interfaces) noexcept {
    const auto get_name = [](const ifreq& entry) { return std::string_view{entry.ifr_name}; };
    if (std::ranges::count(interfaces, get_name(interface), get_name) > 0) return;
    if (interfaces.size() == max_interfaces) interfaces.erase(interfaces.begin());
    interfaces.push_back(interface);
}

// rtnetlink queues its response during sendto(), so the non-blocking receive finds it.
std::optional<ifreq> link_monitor::find_route_interface(const net::ip_address& peer) const noexcept {
    const auto address = std::span{peer.octets}.last(peer.is_v4() ? 4 : 16);
    alignas(nlmsghdr) std::array<char, 4096> buffer;
    nlmsghdr* const message = mnl_nlmsg_put_header(buffer.data());
    message->nlmsg_type = RTM_GETROUTE;
    message->nlmsg_flags = NLM_F_REQUEST;
    auto* const route = static_cast<rtmsg*>(mnl_nlmsg_put_extra_header(message, sizeof(rtmsg)));
    route->rtm_family = peer.is_v4() ? AF_INET : AF_INET6;
    route->rtm_dst_len = static_cast<std::uint8_t>(8 * address.size());
    mnl_attr_put(message, RTA_DST, address.size(), address.data());
    if (mnl_socket_sendto(netlink_socket_.get(), message, message->nlmsg_len) < 0 ||
        mnl_socket_recvfrom(netlink_socket_.get(), buffer.data(), buffer.size()) < 0 ||
        message->nlmsg_type != RTM_NEWROUTE)
        return std::nullopt;

    ifreq interface{};
    const int socket = mnl_socket_get_fd(netlink_socket_.get());
    if (mnl_attr_parse(message, sizeof(rtmsg), read_output_interface, &interface) != MNL_CB_STOP ||
        ioctl(socket, SIOCGIFNAME, &interface) < 0 || ioctl(socket, SIOCGIFFLAGS, &interface) < 0)
        return std::nullopt;
    return interface;
}

}  // namespace systole::drivers
