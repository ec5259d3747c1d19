#include "drivers/ip_stack/session_tables.hpp"

#include <algorithm>
#include <cassert>

namespace systole::drivers {
namespace {

constexpr std::size_t max_announced_addresses = 32;

std::size_t count_subnet_hosts(const net::ip_address& address, unsigned prefix_length) {
    assert(prefix_length <= (address.is_v4() ? 32U : 128U));
    return std::size_t{1} << std::min((address.is_v4() ? 32 : 128) - prefix_length, 32U);
}

}  // namespace

session_tables::session_tables(const net::ip_address& listen_address, unsigned prefix_length,
                               std::size_t neighbour_capacity)
    : neighbour_capacity_{neighbour_capacity} {
    const std::size_t host_count =
        std::min(neighbour_capacity, count_subnet_hosts(listen_address, prefix_length));
    publish_update(
        std::make_unique<snapshot>(snapshot{.announced_addresses = {listen_address},
                                            .routes = std::make_shared<session_route_cache>(1),
                                            .neighbours = std::make_shared<neighbour_cache>(host_count)}));
}

std::unique_ptr<session_tables::snapshot> session_tables::prepare_update(
    std::span<const net::endpoint> local_endpoints) const {
    auto update = std::make_unique<snapshot>(*latest_);
    std::vector<net::ip_address>& announced_addresses = update->announced_addresses;
    for (const net::endpoint& local : local_endpoints) {
        if (announced_addresses.size() < max_announced_addresses &&
            std::ranges::count(announced_addresses, local.address) == 0)
            announced_addresses.push_back(local.address);
        update->session_addresses.insert(local.address);
    }
    // Removed sessions are not reported, so the count is capped instead of decremented.
    update->session_count = std::min(update->session_count + local_endpoints.size(),
                                     std::max(neighbour_capacity_, local_endpoints.size()));
    if (update->session_count > update->routes->get_capacity())
        update->routes = std::make_shared<session_route_cache>(update->session_count);
    if (const std::size_t host_count = std::min(neighbour_capacity_, update->session_count);
        host_count > update->neighbours->get_capacity())
        update->neighbours = std::make_shared<neighbour_cache>(host_count, update->neighbours);
    return update;
}

}  // namespace systole::drivers
