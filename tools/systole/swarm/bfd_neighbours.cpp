#include "tools/systole/swarm/bfd_neighbours.hpp"

#include <fmt/core.h>

#include <cassert>

#include "engine/time/duration_text.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"

namespace systole {
namespace {

bfd::microseconds validate_interval(duration interval) {
    if (interval < min_bfd_interval || interval > max_bfd_interval) {
        throw std::invalid_argument{fmt::format("a BFD interval must be from {} to {}",
                                                to_text(min_bfd_interval), to_text(max_bfd_interval))};
    }
    return std::chrono::round<bfd::microseconds>(interval);
}

}  // namespace

std::vector<peer_settings> make_bfd_neighbours(const config& settings, const swarm_options& options) {
    std::vector<peer_settings> sessions;
    if (options.bfd_monitor.empty()) return sessions;
    bfd_settings session = settings.bfd_defaults;
    validate_interval(session.timers.desired_min_tx_interval);
    const net::ip_address monitor_address = session.path.remote.address =
        net::parse_address(options.bfd_monitor);
    net::ip_address& local_address = session.path.local = options.first_address.empty()
                                                              ? settings.io.listen.address
                                                              : net::parse_address(options.first_address);
    if (local_address.is_wildcard() || local_address.is_v4() != monitor_address.is_v4())
        throw std::invalid_argument{
            "the neighbours need addresses of the monitor's address family; specify --first-address"};
    const std::uint32_t first_address_bits = net::load_be32(&local_address.octets[12]);
    if (options.peer_count - 1 > ~first_address_bits)
        throw std::invalid_argument{
            "the neighbours' address range overflows; specify a lower --first-address"};
    for (std::uint32_t peer_index = 0; peer_index < options.peer_count; ++peer_index) {
        net::store(&local_address.octets[12], __builtin_bswap32(first_address_bits + peer_index));
        if (local_address == monitor_address)
            throw std::invalid_argument{
                "the neighbours' address range includes the monitor's address; specify another "
                "--first-address"};
        sessions.push_back(make_bfd_peer(format_swarm_peer_name(settings.name, peer_index), session));
    }
    return sessions;
}

void print_peer_tables(std::span<const peer_settings> sessions) {
    for (const peer_settings& session : sessions) {
        fmt::print("[[peer]]\nname = \"{}\"\nprotocol = \"bfd\"\naddress = \"{}\"\n{}", session.name,
                   to_text(find_bfd_settings(session)->path.local),
                   find_bfd_settings(session)->path.is_multihop() ? "multihop = true\n" : "");
    }
}

peer_settings make_session_with_interval(const peer_settings& peer, duration interval) {
    bfd_settings session = *find_bfd_settings(peer);
    session.timers.desired_min_tx_interval = session.timers.required_min_rx_interval =
        validate_interval(interval);
    return make_bfd_peer(peer.name, std::move(session));
}

}  // namespace systole
