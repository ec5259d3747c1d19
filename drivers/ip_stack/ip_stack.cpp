#include "drivers/ip_stack/ip_stack.hpp"

#include <cassert>

#include "engine/net/arp.hpp"
#include "engine/net/icmp.hpp"

namespace systole::drivers {
namespace {

namespace icmp = net::icmp;
using arp_operation = net::arp_message::operation;

constexpr duration resolve_retry_interval = 200ms;
constexpr duration refresh_interval = 30s;
constexpr duration refresh_retry_interval = 1s;

/// A datagram is `busy` for this long while its next hop is unresolved. After that it is reported as `sent`
/// and discarded, so that a host that is powered off becomes suspect.
constexpr duration resolve_timeout = 100ms;

/// Announcements are repeated, because a switch may not forward frames immediately after link-up.
constexpr int max_announcement_count = 3;
constexpr duration announcement_interval = 1s;

/// Echo requests and MLD queries get at most 1,000 replies per second, so that a flood delays no heartbeat.
constexpr duration icmp_reply_interval = 1ms;
constexpr duration icmp_burst_allowance = 50ms;

}  // namespace

ip_stack::ip_stack(const net::local_interface& local, const ip_stack_settings& settings,
                   std::size_t neighbour_capacity, std::span<const net::transport> transports,
                   std::optional<neighbour_updates::subscription> updates)
    : local_{local},
      vlan_{settings.vlan},
      vlan_tag_size_{vlan_ != 0 ? net::vlan_tag_size : 0},
      is_untagged_v4_{vlan_ == 0 && local.listen.address.is_v4()},
      settings_{settings},
      tables_{
          std::make_shared<session_tables>(local.listen.address, settings.prefix_length, neighbour_capacity)},
      transports_{transports},
      updates_{std::move(updates)} {
    assert(!local.listen.address.is_wildcard() && settings.vlan < 4096);
    apply_table_update();
}

void ip_stack::use_snapshot(const session_tables::snapshot& update) noexcept {
    snapshot_ = &update;
    session_routes_ = update.routes.get();
    neighbours_ = update.neighbours.get();
    const std::size_t address_count = update.announced_addresses.size();
    if (std::exchange(announced_address_count_, address_count) != address_count) announcement_count_ = 0;
}

bool ip_stack::enqueue_control_frame(const auto& write,
                                     std::optional<net::ip_address> solicited_address) noexcept {
    if (control_frame_count_ == control_frames_.size()) return false;
    control_frame& entry = control_frames_[control_frame_count_++];
    entry.solicited_address = solicited_address;
    std::fill_n(entry.data.begin(), net::min_frame_size, 0);
    entry.size = std::max(write(entry.data.data()), net::min_frame_size);
    assert(entry.size <= entry.data.size());
    return true;
}

std::size_t ip_stack::write_control_frame(std::uint8_t* frame) noexcept {
    assert(has_control_frames());
    const control_frame& entry = control_frames_[--control_frame_count_];
    std::copy_n(entry.data.begin(), entry.size, frame + vlan_tag_size_);
    return finalize_frame(frame, entry.size);
}

// `resolve_timeout` starts here, so that a solicitation that did not fit in the TX queue does not count as
// unanswered.
void ip_stack::handle_control_frame_sent(instant now) noexcept {
    assert(control_frame_count_ < control_frames_.size());
    const std::optional<net::ip_address>& solicited_address =
        control_frames_[control_frame_count_].solicited_address;
    if (neighbour* const host = solicited_address ? neighbours_->find(*solicited_address) : nullptr)
        host->first_solicit_time = std::min(host->first_solicit_time, now);
}

void ip_stack::update_link_state(bool is_up, instant now) noexcept {
    apply_table_update();
    if (!is_up) announcement_count_ = 0;
    if (!is_up || announcement_count_ == max_announcement_count ||
        (announcement_count_ > 0 && now < next_announcement_time_))
        return;
    ++announcement_count_;
    next_announcement_time_ = now + announcement_interval;
    for (const net::ip_address& local_address : snapshot_->announced_addresses) {
        if (local_address.is_v4()) {
            solicit_neighbour(local_address, local_address);
        } else {
            advertise_to_all(local_address);
            send_mld_report(local_address, false);
        }
    }
}

bool ip_stack::receive_slow_path(net::bytes frame, net::rx_datagram& out, instant now,
                                 bool is_checksum_verified) noexcept {
    apply_table_update();
    out.payload = {};
    out.to.port = 0;
    out.error = net::drop_reason::not_for_us;
    if (net::read_vlan_id(frame) != vlan_) return true;
    const net::bytes untagged_frame = net::skip_vlan_tag(frame);
    if (net::read_ethertype(untagged_frame) == net::ethertype_arp) return !receive_arp(untagged_frame, now);
    net::ip_packet packet;
    out.error = packet.read(untagged_frame, [&](const net::ip_address& to) { return is_local_address(to); });
    if (out.error != net::drop_reason::none) return true;
    const bool is_udp = packet.protocol == net::protocol_udp && packet.payload.size() >= net::udp_header_size;
    if (const std::uint16_t port = is_udp ? net::load_be16(&packet.payload[2]) : 0;
        transports_.find_port(port) != nullptr && !snapshot_->session_addresses.empty() &&
        !is_multicast_v6(packet.to)) {
        out.to = {packet.to, port};
        out.ttl = packet.ttl;
        out.error = read_udp(packet, make_local_interface(out.to), out, is_checksum_verified);
        out.payload = out.payload.first(std::min(out.payload.size(), net::max_payload_size));  // no padding
        return true;
    }
    out.error = read_udp(packet, local_, out, is_checksum_verified);
    return !receive_icmp(packet, net::load<net::mac_address>(&frame[6]), now);
}

// RFC 826: any message updates an existing entry, and one that targets a local address creates an entry.
bool ip_stack::receive_arp(net::bytes frame, instant now) noexcept {
    const auto message = net::arp_message::read(frame);
    if (!message || is_local_address(message->sender)) return false;
    const bool is_for_local_address = is_local_address(message->target);
    learn_binding({message->sender, message->sender_mac, is_for_local_address, true, now});
    if (is_for_local_address && message->opcode == arp_operation::request) {
        enqueue_control_frame([&](std::uint8_t* reply) {
            return net::arp_message{arp_operation::reply, local_.mac, message->target, message->sender_mac,
                                    message->sender}
                .write(reply);
        });
    }
    return true;
}

bool ip_stack::receive_icmp(const net::ip_packet& packet, const net::mac_address& sender,
                            instant now) noexcept {
    const auto message_type = icmp::read_type(packet);
    if (!message_type) return false;
    switch (*message_type) {
        case icmp::type::echo_request_v4:
        case icmp::type::echo_request_v6: {
            const std::size_t header_size =
                net::ethernet_header_size +
                (packet.to.is_v4() ? net::ipv4_header_size : net::ipv6_header_size);
            return is_local_address(packet.to) &&
                   header_size + packet.payload.size() <= net::max_frame_size &&
                   try_acquire_icmp_token(now) && enqueue_control_frame([&](std::uint8_t* frame) {
                       return icmp::write_echo_reply(frame, local_, sender, packet);
                   });
        }
        case icmp::type::multicast_listener_query:
            return try_acquire_icmp_token(now) &&
                   std::ranges::count_if(
                       snapshot_->announced_addresses, [&](const net::ip_address& local_address) {
                           return !local_address.is_v4() && send_mld_report(local_address, true);
                       }) > 0;
        case icmp::type::neighbour_solicitation:
        case icmp::type::neighbour_advertisement: return receive_ndp(packet, sender, now);
        default: return false;
    }
}

// RFC 4861, 7.2.3 to 7.2.5.
bool ip_stack::receive_ndp(const net::ip_packet& packet, const net::mac_address& sender,
                           instant now) noexcept {
    using icmp::ndp_message;
    const auto message = ndp_message::read(packet);
    if (!message || message->target.is_v4()) return false;
    if (message->message_type == icmp::type::neighbour_advertisement) {
        const bool can_override =
            (message->flags & (ndp_message::override_flag | ndp_message::solicited_flag)) != 0;
        if (message->mac) learn_binding({message->target, *message->mac, false, can_override, now});
        return true;
    }
    const net::ip_address& local_address = message->target;
    if (!is_local_address(local_address)) return false;
    if (packet.from.is_wildcard()) {
        advertise_to_all(local_address);  // defends against duplicate address detection
        return true;
    }
    if (message->mac) learn_binding({packet.from, *message->mac, true, true, now});
    const ndp_message advertisement{icmp::type::neighbour_advertisement,
                                    ndp_message::solicited_flag | ndp_message::override_flag, local_address,
                                    local_.mac};
    enqueue_control_frame([&](std::uint8_t* frame) {
        return advertisement.write(frame, make_local_interface({local_address}), packet.from,
                                   message->mac.value_or(sender));
    });
    return true;
}

bool ip_stack::try_acquire_icmp_token(instant now) noexcept {
    if (icmp_token_time_ >= now + icmp_burst_allowance) return false;
    icmp_token_time_ = std::max(icmp_token_time_, now) + icmp_reply_interval;
    return true;
}

void ip_stack::learn_binding(const neighbour_binding& update) noexcept {
    const bool is_multicast = (update.mac[0] & 1) != 0;
    if (is_multicast) return;
    apply_neighbour_updates();  // first, so that an older update cannot replace this one
    store_binding(update);
    if (updates_) updates_->publish(update);
}

void ip_stack::store_binding(const neighbour_binding& update) noexcept {
    neighbour* const host = update.should_create_entry && is_on_link(update.address)
                                ? &neighbours_->find_or_add(update.address, update.rx_time)
                                : neighbours_->find(update.address);
    if (host == nullptr || (host->is_resolved && host->mac != update.mac && !update.can_override)) return;
    if (host->is_resolved && host->mac != update.mac) session_routes_->invalidate_all();
    *host = {update.address, update.mac, true, update.rx_time + refresh_interval};
    last_route_.expiry_time = {};
}

bool ip_stack::resolve_route(net::tx_datagram& datagram, instant now) noexcept {
    const net::ip_address& destination = datagram.to.address;
    const auto next_hop = is_on_link(destination) ? destination : settings_.gateway;
    if (!next_hop || destination.is_v4() != local_.listen.address.is_v4()) {
        datagram.status = net::tx_status::failed;
        return false;
    }
    const neighbour* const host = resolve_neighbour(*next_hop, local_.listen.address, datagram, now);
    if (host != nullptr)
        last_route_ = {destination, host->mac, std::min(host->next_solicit_time, now + 100ms)};
    return host != nullptr;
}

std::size_t ip_stack::write_session_frame(net::tx_datagram& datagram, std::uint8_t* frame,
                                          instant now) noexcept {
    const net::mac_address* next_hop = session_routes_->find(datagram, now);
    if (next_hop == nullptr || datagram.traffic == net::traffic_class::probe) [[unlikely]]
        next_hop = resolve_session_route(datagram, now);
    if (next_hop == nullptr) return 0;
    return finalize_frame(
        frame, write_udp(frame + vlan_tag_size_, make_local_interface(datagram.get_source().from), *next_hop,
                         datagram));
}

// A single-hop destination is resolved directly, even outside the subnet. The gateway serves both address
// families.
const net::mac_address* ip_stack::resolve_session_route(net::tx_datagram& datagram, instant now) noexcept {
    const neighbour* host = nullptr;
    if (transports_.is_single_hop(datagram.to.port) || is_on_link(datagram.to.address)) {
        host = resolve_neighbour(datagram.to.address, datagram.get_source().from.address, datagram, now);
    } else if (settings_.gateway) {
        host = resolve_neighbour(*settings_.gateway, local_.listen.address, datagram, now);
    } else {
        datagram.status = net::tx_status::failed;
    }
    return host == nullptr ? nullptr : session_routes_->insert(datagram, host->mac, now);
}

// Returns nullptr, and sets `datagram.status`, if `next_hop` is unresolved. A MAC address stays in use while
// it is refreshed.
const neighbour* ip_stack::resolve_neighbour(const net::ip_address& next_hop,
                                             const net::ip_address& local_address, net::tx_datagram& datagram,
                                             instant now) noexcept {
    neighbour& host = neighbours_->find_or_add(next_hop, now);
    // A silent peer may have returned with another MAC address, so refresh sooner.
    if (host.is_resolved && datagram.traffic == net::traffic_class::probe)
        host.next_solicit_time = std::min(host.next_solicit_time, now + refresh_retry_interval);
    if (now >= host.next_solicit_time && solicit_neighbour(next_hop, local_address))
        host.next_solicit_time = now + (host.is_resolved ? refresh_retry_interval : resolve_retry_interval);
    if (host.is_resolved) return &host;
    datagram.status =
        now - host.first_solicit_time < resolve_timeout ? net::tx_status::busy : net::tx_status::sent;
    return nullptr;
}

bool ip_stack::solicit_neighbour(const net::ip_address& host, const net::ip_address& local_address) noexcept {
    const auto write = [&](std::uint8_t* frame) {
        if (host.is_v4())
            return net::arp_message{arp_operation::request, local_.mac, local_address, {}, host}.write(frame);
        const net::ip_address group = icmp::get_solicited_node_address(host);
        return icmp::ndp_message{icmp::type::neighbour_solicitation, 0, host, local_.mac}.write(
            frame, make_local_interface({local_address}), group, icmp::get_multicast_mac(group));
    };
    return enqueue_control_frame(write, host);
}

bool ip_stack::send_mld_report(const net::ip_address& local_address, bool is_query_response) noexcept {
    return enqueue_control_frame([&](std::uint8_t* frame) {
        return icmp::write_mld_report(frame, make_local_interface({local_address}), is_query_response);
    });
}

void ip_stack::advertise_to_all(const net::ip_address& local_address) noexcept {
    const icmp::ndp_message advertisement{icmp::type::neighbour_advertisement,
                                          icmp::ndp_message::override_flag, local_address, local_.mac};
    enqueue_control_frame([&](std::uint8_t* frame) {
        return advertisement.write(frame, make_local_interface({local_address}), icmp::all_nodes_address,
                                   icmp::get_multicast_mac(icmp::all_nodes_address));
    });
}

bool ip_stack::is_on_link(const net::ip_address& address) const noexcept {
    return settings_.is_on_link(local_.listen.address, address);
}

}  // namespace systole::drivers
