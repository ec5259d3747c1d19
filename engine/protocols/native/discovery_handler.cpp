#include "engine/protocols/native/discovery_handler.hpp"

#include "engine/shm/name_index.hpp"

namespace systole {

discovery_handler::discovery_handler(const shm::segment& segment, const native_monitor& monitor,
                                     const net::key_ring& keys, tx_queue& queue,
                                     net::random_stream random) noexcept
    : segment_{segment},
      monitor_{&monitor},
      keys_{&keys},
      tx_queue_{&queue},
      cookie_issuer_{random.generate_key()} {}

drop_reason discovery_handler::handle_enrolment(const net::rx_datagram& datagram, instant now) noexcept {
    native::enrolment enrolment{};
    const auto [reason, keys] = decode_with_key_ring(datagram.payload, *keys_, enrolment);
    if (reason != drop_reason::none) return reason;
    const auto existing_peer = find_peer(segment_, enrolment.name);
    if (existing_peer && existing_peer->label.address == datagram.from) return drop_reason::none;
    if (!is_enrolment_allowed_ ||
        (existing_peer && existing_peer->label.origin != shm::peer_origin::enrolled))
        return drop_reason::not_admitted;

    // The cookie binds the name to the address and expires, so a replay from elsewhere or later enrols
    // nothing.
    const native::request_id cookie_id{.token = {native::compute_fingerprint(enrolment.name, *keys)}};
    const auto cookie_time = std::chrono::floor<native::microseconds>(now.time_since_epoch());
    if (cookie_issuer_.is_valid_cookie(datagram.from, cookie_id, enrolment.cookie, cookie_time))
        return push_discovered_peer({shm::name_text::from_string(enrolment.name), datagram.from});
    if (tx_queue_->get_free_count() == 0) return drop_reason::no_room;
    encode(native::invitation{enrolment.monitor_index,
                              cookie_issuer_.issue_cookie(datagram.from, cookie_id, cookie_time)},
           *keys, tx_queue_->add(native::protocol, datagram.from, net::traffic_class::response, 0));
    return drop_reason::none;
}

drop_reason discovery_handler::handle_offer(const net::rx_datagram& datagram, instant now) noexcept {
    native::offer offer{};
    if (const auto reason = decode_with_key_ring(datagram.payload, *keys_, offer).error;
        reason != drop_reason::none)
        return reason;
    const auto node_label = monitor_->find_service_subscription(offer.id, now);
    if (!node_label) return drop_reason::unknown_stream;

    discovered_peer service{node_label->name, node_label->address};
    const std::size_t node_name_length = node_label->name.view().size();
    service.is_name_truncated = node_name_length + 1 + offer.service.size() > net::max_name_length;
    if (node_name_length < net::max_name_length) {
        service.name.characters[node_name_length] = '/';
        offer.service.copy(&service.name.characters[node_name_length + 1],
                           net::max_name_length - node_name_length - 1);
    }
    return !service.is_name_truncated && find_peer(segment_, service.name.view())
               ? drop_reason::none
               : push_discovered_peer(service);
}

}  // namespace systole
