#include "drivers/uring/listener_sockets.hpp"

#include <algorithm>
#include <cassert>
#include <list>
#include <stdexcept>

namespace systole::drivers {
namespace {

/// Sets SO_REUSEADDR on a socket until the end of the scope. A wildcard can be bound beside a specific
/// address only while both sockets have the option. If it stayed set, other programs could bind there too.
class reuse_address_guard {
public:
    explicit reuse_address_guard(const os::descriptor& socket) : socket_{socket.get()} {
        set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    }
    reuse_address_guard(const reuse_address_guard&) = delete;
    reuse_address_guard& operator=(const reuse_address_guard&) = delete;
    ~reuse_address_guard() {
        const int off = 0;
        setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &off, sizeof off);
    }

private:
    int socket_;
};

os::descriptor bind_listener_socket(const net::endpoint& local_endpoint, bool should_reuse_port,
                                    bool should_reuse_address) {
    const bool is_v4 = local_endpoint.address.is_v4();
    const int family = get_address_family(local_endpoint.address);
    os::descriptor socket = open_single_family_socket(family, should_reuse_port);
    configure_rx_socket(socket);
    for (const int option : {is_v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, is_v4 ? IP_RECVTTL : IPV6_RECVHOPLIMIT})
        set_option(socket, is_v4 ? int{IPPROTO_IP} : int{IPPROTO_IPV6}, option, 1);
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, int{should_reuse_address});
    bind_socket(socket, socket_address::from_endpoint(local_endpoint, family), "local_address");
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 0);
    return socket;
}

bool needs_wildcard(const net::endpoint& local_endpoint) noexcept {
    return local_endpoint.address.is_wildcard() || local_endpoint.address.is_link_local();
}

/// Returns the endpoints to bind so that all of `requested` are served, given that `bound_count` others are
/// bound already. All have the port and address family of `wildcard`.
std::vector<net::endpoint> select_bind_endpoints(std::span<const net::endpoint> requested,
                                                 std::size_t bound_count, const net::endpoint& wildcard) {
    std::vector<net::endpoint> selected;
    for (const net::endpoint& local : requested) {
        if (std::ranges::count(selected, local) > 0) continue;
        if (needs_wildcard(local) || bound_count + selected.size() == listener_sockets::max_bound_addresses)
            return {wildcard};
        selected.push_back(local);
    }
    return selected;
}

/// Throws if another socket is bound to one of `requested`. Binding the wildcard with SO_REUSEADDR would
/// overlook one that has the option too, and that socket would take the session's datagrams.
void require_unused(std::span<const net::endpoint> requested) {
    for (const net::endpoint& local : requested) {
        if (needs_wildcard(local)) continue;
        const int family = get_address_family(local.address);
        const auto address = socket_address::from_endpoint(local, family);
        const os::descriptor socket = open_single_family_socket(family, false);
        if (bind(socket.get(), &address.generic, address.size()) < 0 && errno == EADDRINUSE)
            bind_socket(socket, address, "local_address");
    }
}

}  // namespace

std::vector<listener_sockets::listener> listener_sockets::open_missing(
    std::span<const net::endpoint> local_endpoints) const {
    const std::span<const listener> published = get_published();
    const auto is_bound = [&](const net::endpoint& local) {
        return std::ranges::count(published, local, &listener::local_endpoint) > 0;
    };
    std::vector<listener> new_listeners;
    for (const int family : {AF_INET, AF_INET6}) {
        for (const net::transport_table::port_entry& port : transports_.get_ports()) {
            const net::endpoint wildcard{get_wildcard_address(family), port.number};
            if (is_bound(wildcard)) continue;
            const auto is_in_group = [&](const net::endpoint& local) {
                return local.port == port.number && get_address_family(local.address) == family;
            };
            std::vector<net::endpoint> requested;
            std::ranges::copy_if(local_endpoints, std::back_inserter(requested),
                                 [&](const auto& local) { return is_in_group(local) && !is_bound(local); });
            const auto bound_count = static_cast<std::size_t>(
                std::ranges::count_if(published, is_in_group, &listener::local_endpoint));

            for (const net::endpoint& local : select_bind_endpoints(requested, bound_count, wildcard)) {
                const bool is_widening = local == wildcard && bound_count > 0;
                if (is_widening) require_unused(requested);
                std::list<reuse_address_guard> guards;
                for (const listener& existing : published) {
                    if (!is_widening || !is_in_group(existing.local_endpoint)) continue;
                    for (const os::descriptor& socket : existing.sockets) guards.emplace_back(socket);
                }
                new_listeners.push_back(open_listener(local, port.steering, is_widening));
            }
        }
    }
    if (published.size() + new_listeners.size() > max_listener_count) {
        throw std::runtime_error{fmt::format(
            "cannot open more than {} listeners; use fewer values of `local_address`", max_listener_count)};
    }
    return new_listeners;
}

listener_sockets::listener listener_sockets::open_listener(const net::endpoint& local_endpoint,
                                                           const net::steering_rule& rule,
                                                           bool should_reuse_address) const {
    const bool is_group = shard_count_ > 1;
    // SO_REUSEPORT would silently join another program's group, so first check that an exclusive bind works.
    if (is_group) bind_listener_socket(local_endpoint, false, should_reuse_address);
    listener result{local_endpoint};
    while (result.sockets.size() < shard_count_)
        result.sockets.push_back(bind_listener_socket(local_endpoint, is_group, should_reuse_address));
    if (is_group)
        attach_steering_program(result.sockets.front(), rule, get_address_family(local_endpoint.address),
                                shard_count_);
    return result;
}

void listener_sockets::publish(std::vector<listener> new_listeners) noexcept {
    const std::size_t count = listener_count_.load(std::memory_order_relaxed);
    assert(count + new_listeners.size() <= max_listener_count);
    std::ranges::move(new_listeners, std::span{listeners_}.subspan(count).begin());
    listener_count_.store(count + new_listeners.size(), std::memory_order_release);
}

}  // namespace systole::drivers
