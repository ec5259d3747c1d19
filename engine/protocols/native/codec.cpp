#include "engine/protocols/native/codec.hpp"

#include <sodium/crypto_verify_16.h>

#include <cassert>

#include "engine/net/name.hpp"

namespace systole::native {
namespace {

constexpr std::size_t mac_size = sizeof(net::long_mac);
constexpr std::size_t name_offset = 56;
constexpr std::size_t challenge_size = 58;
constexpr std::size_t grant_size = 83;
constexpr std::size_t short_header_size = 26;  // of offers, enrolments and invitations

static_assert(name_offset + net::max_name_length + mac_size <= net::max_payload_size);
static_assert(challenge_size < name_offset + mac_size, "a challenge must not amplify a spoofed request");
static_assert(short_header_size + mac_size > stream_message::size, "only stream messages have that size");
static_assert(short_header_size == header_size + sizeof(address_cookie));
static_assert(challenge_size ==
              header_size + sizeof(monitor_id) + sizeof(instant) + sizeof(address_cookie) + mac_size);
static_assert(max_heartbeat_interval <= microseconds{UINT32_MAX}, "intervals are 32 bits on the wire");

void append_mac(net::byte_writer& writer, const net::key_set& keys, net::tx_datagram& out) noexcept {
    writer.put(net::compute_long_mac(writer.get_written_bytes(), keys.handshake_key));
    out.size = static_cast<std::uint8_t>(writer.get_written_bytes().size());
}

bool has_valid_mac(net::bytes message, const net::key_set& keys) noexcept {
    assert(message.size() > mac_size);
    const net::long_mac expected =
        net::compute_long_mac(message.first(message.size() - mac_size), keys.handshake_key);
    return crypto_verify_16(expected.data(), message.last(mac_size).data()) == 0;
}

/// Authenticates a message that has a name between `offset` and its MAC, and sets `name`.
net::drop_reason read_name(net::bytes message, std::size_t offset, const net::key_set& keys,
                           std::string_view& name) noexcept {
    if (message.size() <= offset + mac_size || message.size() > offset + net::max_name_length + mac_size)
        return net::drop_reason::malformed;
    if (!has_valid_mac(message, keys)) return net::drop_reason::bad_mac;
    name = {reinterpret_cast<const char*>(&message[offset]), message.size() - offset - mac_size};
    return net::drop_reason::none;
}

net::drop_reason read_simple_name(net::bytes message, const net::key_set& keys,
                                  std::string_view& name) noexcept {
    const net::drop_reason reason = read_name(message, short_header_size, keys, name);
    return reason != net::drop_reason::none || net::is_simple_name(name) ? reason
                                                                         : net::drop_reason::malformed;
}

std::uint32_t to_wire(microseconds interval) noexcept { return static_cast<std::uint32_t>(interval.count()); }

bool is_valid(microseconds interval) noexcept {
    return interval >= min_heartbeat_interval && interval <= max_heartbeat_interval;
}

}  // namespace

void encode(const request& message, const net::key_set& keys, net::tx_datagram& out) noexcept {
    // Requests are routed by name, so that one shard of the sender holds all subscriptions to an identity.
    // Shard 0 holds all services.
    const bool is_service_request =
        message.is_service_list_requested || message.name.find('/') != std::string_view::npos;
    const std::uint64_t route = is_service_request ? 0 : net::hash_name(message.name) & 0xff;
    net::byte_writer writer{out.data.data()};
    writer.put(version, route, message_type::request, message.id, message.cookie, to_wire(message.interval),
               message.speedup, message.is_service_list_requested);
    assert(writer.get_written_bytes().size() == name_offset && message.name.size() <= net::max_name_length);
    writer.put_range(message.name.data(), message.name.size());
    append_mac(writer, keys, out);
}

net::drop_reason decode(net::bytes message, const net::key_set& keys, request& out) noexcept {
    if (const auto reason = read_name(message, name_offset, keys, out.name); reason != net::drop_reason::none)
        return reason;
    std::uint32_t interval = 0;
    std::uint8_t flags = 0;
    net::load_fields(&message[header_size], out.id, out.cookie, interval, out.speedup, flags);
    out.interval = microseconds{interval};
    out.is_service_list_requested = (flags & 1) != 0;
    const bool is_well_formed = (interval == 0 || is_valid(out.interval)) && out.speedup > 0;
    return is_well_formed ? net::drop_reason::none : net::drop_reason::malformed;
}

void encode(const response& message, const net::key_set& keys, net::tx_datagram& out) noexcept {
    net::byte_writer writer{out.data.data()};
    writer.put(version, message.id.token, message.type, message.id.monitor, message.id.request_time,
               message.cookie);
    if (message.type == message_type::grant) {
        writer.put(message.status, message.sequence, to_wire(message.interval), message.send_time,
                   message.incarnation);
    }
    append_mac(writer, keys, out);
    assert(out.size == (message.type == message_type::grant ? grant_size : challenge_size));
}

net::drop_reason decode(net::bytes message, const net::key_set& keys, response& out) noexcept {
    const bool is_grant = read_type(message) == message_type::grant;
    if (message.size() != (is_grant ? grant_size : challenge_size)) return net::drop_reason::malformed;
    if (!has_valid_mac(message, keys)) return net::drop_reason::bad_mac;
    net::load_fields(&message[route_offset], out.id.token, out.type, out.id.monitor, out.id.request_time,
                     out.cookie);
    if (!is_grant) return net::drop_reason::none;
    std::uint32_t interval = 0;
    net::load_fields(&message[challenge_size - mac_size], out.status, out.sequence, interval, out.send_time,
                     out.incarnation);
    out.interval = microseconds{interval};
    const bool is_well_formed = is_valid(out.interval) && is_stream_type(out.status) &&
                                out.status != message_type::succeeded && out.send_time.count() >> 48 == 0;
    return is_well_formed ? net::drop_reason::none : net::drop_reason::malformed;
}

void encode(const offer& message, const net::key_set& keys, net::tx_datagram& out) noexcept {
    assert(message.service.size() <= net::max_name_length);
    net::byte_writer writer{out.data.data()};
    writer.put(version, message.id.token, message_type::offer, message.id.monitor, message.id.request_time);
    writer.put_range(message.service.data(), message.service.size());
    append_mac(writer, keys, out);
}

net::drop_reason decode(net::bytes message, const net::key_set& keys, offer& out) noexcept {
    if (const auto reason = read_simple_name(message, keys, out.service); reason != net::drop_reason::none)
        return reason;
    out.id.token = read_token(message);
    net::load_fields(&message[header_size], out.id.monitor, out.id.request_time);
    return net::drop_reason::none;
}

void encode(const enrolment& message, const net::key_set& keys, net::tx_datagram& out) noexcept {
    assert(message.name.size() <= net::max_name_length);
    const std::uint64_t route = (net::hash_name(message.name) & 0xff) | std::uint64_t{message.monitor_index}
                                                                            << 8;
    net::byte_writer writer{out.data.data()};
    writer.put(version, route, message_type::enrolment, message.cookie);
    writer.put_range(message.name.data(), message.name.size());
    append_mac(writer, keys, out);
}

net::drop_reason decode(net::bytes message, const net::key_set& keys, enrolment& out) noexcept {
    if (const auto reason = read_simple_name(message, keys, out.name); reason != net::drop_reason::none)
        return reason;
    out.monitor_index = message[route_offset + 1];
    out.cookie = net::load<address_cookie>(&message[header_size]);
    return net::drop_reason::none;
}

void encode(const invitation& message, const net::key_set& keys, net::tx_datagram& out) noexcept {
    net::byte_writer writer{out.data.data()};
    writer.put(version, std::uint64_t{message.monitor_index} << 8, message_type::invitation, message.cookie);
    append_mac(writer, keys, out);
}

net::drop_reason decode(net::bytes message, const net::key_set& keys, invitation& out) noexcept {
    if (message.size() != short_header_size + mac_size) return net::drop_reason::malformed;
    if (!has_valid_mac(message, keys)) return net::drop_reason::bad_mac;
    out = {message[route_offset + 1], net::load<address_cookie>(&message[header_size])};
    return net::drop_reason::none;
}

std::uint64_t compute_fingerprint(std::string_view name, const net::key_set& keys) noexcept {
    return net::compute_short_mac({reinterpret_cast<const std::uint8_t*>(name.data()), name.size()},
                                  keys.handshake_key);
}

}  // namespace systole::native
