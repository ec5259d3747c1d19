#include "engine/protocols/bfd/protocol.hpp"

#include <cassert>

namespace systole {
namespace {

const bfd_settings& get_bfd_settings(const peer_settings& peer) noexcept {
    assert(find_bfd_settings(peer) != nullptr);
    return *static_cast<const bfd_settings*>(peer.options.get());
}

bfd::auth_type get_auth_type(const bfd_settings& session) noexcept {
    return session.auth ? session.auth->type : bfd::auth_type::none;
}

}  // namespace

// BFD negotiates its timeout, so the detector only supplies the forecast until the session is Up.
peer_settings make_bfd_peer(std::string name, bfd_settings session) {
    return {.name = std::move(name),
            .address = session.path.remote,
            .interval = session.timers.required_min_rx_interval,
            .detector = "fixed",
            .protocol = bfd::protocol,
            .options = std::make_shared<const bfd_settings>(std::move(session))};
}

std::optional<std::uint32_t> bfd_protocol::get_required_shard(const peer_settings& peer,
                                                              std::uint32_t shard_count) noexcept {
    return net::get_shard_for_address(peer.address.address, shard_count);
}

std::optional<net::endpoint> bfd_protocol::get_listener(const peer_settings& peer) noexcept {
    return get_bfd_settings(peer).path.get_listen_endpoint();
}

std::string bfd_protocol::get_unique_key(const peer_settings& peer) {
    const auto key = bfd_path_index::key::from_path(get_bfd_settings(peer).path);
    std::array<std::uint8_t, sizeof key> bytes{};
    net::byte_writer{bytes.data()}.put(key.remote, key.local, key.ifindex);
    return {bytes.begin(), bytes.end()};
}

duration bfd_protocol::get_min_interval(const peer_settings& peer) noexcept {
    const bfd_timers& timers = get_bfd_settings(peer).timers;
    return std::min(timers.desired_min_tx_interval, timers.required_min_rx_interval);
}

settings_difference bfd_protocol::compare_settings(const peer_settings& current,
                                                   const peer_settings& requested) noexcept {
    const bfd_settings& lhs = get_bfd_settings(current);
    const bfd_settings& rhs = get_bfd_settings(requested);
    if (lhs.path != rhs.path || lhs.is_passive != rhs.is_passive || get_auth_type(lhs) != get_auth_type(rhs))
        return settings_difference::requires_replacement;
    const bool has_same_keys = !lhs.auth || lhs.auth->keys == rhs.auth->keys;
    return lhs.timers == rhs.timers && has_same_keys ? settings_difference::none
                                                     : settings_difference::updatable;
}

bfd_monitor::peer_parameters bfd_protocol::make_parameters(const peer_settings& peer) noexcept {
    const bfd_settings& session = get_bfd_settings(peer);
    return {session.path, {session.timers, session.auth.get(), session.is_passive}};
}

}  // namespace systole
