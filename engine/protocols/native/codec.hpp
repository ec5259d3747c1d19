#pragma once

#include <cassert>
#include <cstddef>
#include <optional>
#include <string_view>

#include "engine/net/datagram.hpp"
#include "engine/net/keys.hpp"

// Encodes and decodes the native protocol's messages, as specified in docs/protocol.md. It has no state.
namespace systole::native {

using std::chrono::microseconds;

inline constexpr net::protocol_id protocol{0};
inline constexpr std::uint8_t version = 1;
inline constexpr duration min_heartbeat_interval = 10us;
inline constexpr duration max_heartbeat_interval = 10min;

enum class message_type : std::uint8_t {
    request = 1,
    challenge = 2,
    grant = 3,
    offer = 4,
    enrolment = 5,
    invitation = 6,
    // The types of stream_message.
    heartbeat = 16,
    goodbye = 17,
    died = 18,
    hung = 19,
    grace = 20,      ///< the daemon is restarting; the interval field gives the maximum duration
    succeeded = 21,  ///< a new incarnation has replaced this one, and the monitor must subscribe again
};

constexpr bool is_stream_type(message_type type) noexcept {
    return type >= message_type::heartbeat && type <= message_type::succeeded;
}

/// Whether `type` reports the end of the incarnation.
constexpr bool is_final(message_type type) noexcept {
    return type == message_type::goodbye || type == message_type::died;
}

/// Identifies one run of a monitored identity. It is random, so it does not depend on any clock.
enum class incarnation_id : std::uint64_t {};

/// Identifies one run of a monitor.
enum class monitor_id : std::uint64_t {};

/// Chosen by the monitor and echoed by the sender: the peer's shard (8 bits), slot (24) and 32 random bits.
struct stream_token {
    std::uint64_t bits = 0;

    static stream_token make(std::uint8_t shard, std::uint32_t slot, std::uint64_t random_bits) noexcept {
        assert(slot < 1U << 24);
        return {shard | std::uint64_t{slot} << 8 | random_bits << 32};
    }
    [[nodiscard]] std::uint32_t get_slot() const noexcept { return static_cast<std::uint32_t>(bits) >> 8; }

    bool operator==(const stream_token&) const = default;
};

/// Every message starts with the version, an eight-byte route and the type.
inline constexpr std::size_t route_offset = 1;
inline constexpr std::size_t type_offset = 9;
inline constexpr std::size_t header_size = 10;

/// Checks the length and version. The read_ functions below require a message that has passed this check.
inline net::drop_reason check_header(net::bytes message) noexcept {
    if (message.size() < header_size) return net::drop_reason::malformed;
    return message[0] == version ? net::drop_reason::none : net::drop_reason::unknown_version;
}

inline message_type read_type(net::bytes message) noexcept {
    assert(message.size() >= header_size);
    return message_type{message[type_offset]};
}

/// In every message to a monitor, the route is the stream token.
inline stream_token read_token(net::bytes message) noexcept {
    assert(message.size() >= header_size);
    return net::load<stream_token>(&message[route_offset]);
}

/// Returns the first byte of the route. Modulo the shard count, it is the shard that owns the message.
inline std::uint8_t read_shard_selector(net::bytes message) noexcept { return message[route_offset]; }

/// A heartbeat, or a notice that replaces it.
struct stream_message {
    static constexpr std::size_t size = net::fast_path_payload_size;

    stream_token token;
    message_type type;
    std::uint32_t sequence;
    microseconds interval;   ///< the maximum time until the next message
    microseconds send_time;  ///< on the sender's clock; 48 bits on the wire
    incarnation_id incarnation;

    /// Parses the first `size` bytes of `message`. It does not check the MAC.
    static stream_message decode(net::bytes message) noexcept {
        assert(message.size() >= size);
        const std::uint8_t* const position = message.data();
        return {read_token(message),
                read_type(message),
                net::load<std::uint32_t>(position + 10),
                microseconds{net::load<std::uint32_t>(position + 14)},
                microseconds{net::load<std::uint64_t>(position + 16) >> 16},
                net::load<incarnation_id>(position + 24)};
    }

    /// Returns the 16 bytes that vary within a stream, the MAC's last block. See stream_mac.hpp.
    static std::array<std::uint64_t, 2> read_authenticated_block(net::bytes message) noexcept {
        return {net::load<std::uint64_t>(&message[8]), net::load<std::uint64_t>(&message[16])};
    }
    static std::uint64_t read_mac(net::bytes message) noexcept {
        return net::load<std::uint64_t>(&message[mac_offset]);
    }

    /// Writes everything except the MAC. The stores match the loads in read_authenticated_block(), which
    /// allows store forwarding.
    void encode(net::tx_datagram& out) const noexcept {
        std::uint8_t* const position = out.data.data();
        const auto announced_interval = static_cast<std::uint64_t>(interval.count());
        net::store(position, version | token.bits << 8);
        net::store(position + 8, token.bits >> 56 | std::uint64_t{static_cast<std::uint8_t>(type)} << 8 |
                                     std::uint64_t{sequence} << 16 | announced_interval << 48);
        net::store(position + 16, announced_interval >> 16 | static_cast<std::uint64_t>(send_time.count())
                                                                 << 16);
        net::store(position + 24, incarnation);
        out.size = size;
    }
    static void write_mac(net::tx_datagram& out, std::uint64_t mac) noexcept {
        net::store(&out.data[mac_offset], mac);
    }

private:
    static constexpr std::size_t mac_offset = 32;
    static_assert(mac_offset + sizeof(std::uint64_t) == size);
};

/// Only stream messages have this size.
inline bool is_stream_message(net::bytes message) noexcept {
    return message.size() == stream_message::size && message[0] == version;
}

/// Issued by a sender, and echoed by a monitor to prove that it receives at its source address. Opaque to it.
struct address_cookie {
    microseconds issue_time{};
    std::uint64_t mac = 0;
};

/// Identifies a request. The response echoes it.
struct request_id {
    stream_token token;
    monitor_id monitor{};
    instant request_time;
};

// These types are copied to and from messages as bytes.
static_assert(sizeof(stream_token) == 8 && type_offset == route_offset + sizeof(stream_token));
static_assert(sizeof(address_cookie) == 16 && offsetof(address_cookie, mac) == 8);
static_assert(sizeof(request_id) == 24 && offsetof(request_id, monitor) == 8 &&
              offsetof(request_id, request_time) == 16);

struct request {
    request_id id;
    address_cookie cookie;
    microseconds interval;  ///< 0 ends the subscription
    std::string_view name;
    std::uint8_t speedup = 1;  ///< pacing by work may divide the interval by up to this factor
    bool is_service_list_requested = false;
};

/// Announces a service to a monitor that requested all services. `id` is its latest request for the node.
struct offer {
    request_id id;
    std::string_view service;
};

/// A host's request to be monitored.
struct enrolment {
    std::uint8_t monitor_index;  ///< in the host's list of monitors
    address_cookie cookie;
    std::string_view name;
};

/// The response to an enrolment without a valid cookie.
struct invitation {
    std::uint8_t monitor_index;
    address_cookie cookie;
};

/// A challenge, which ends after `cookie`, or a grant.
struct response {
    message_type type;
    request_id id;
    address_cookie cookie;
    message_type status = message_type::heartbeat;  ///< the type of the stream's current messages
    std::uint32_t sequence = 0;                     ///< the last sequence number sent
    microseconds interval{};
    microseconds send_time{};
    incarnation_id incarnation{};
};

/// Each overload writes `message` and its MAC to `out.data`, and sets `out.size`.
void encode(const request& message, const net::key_set& keys, net::tx_datagram& out) noexcept;
void encode(const response& message, const net::key_set& keys, net::tx_datagram& out) noexcept;
void encode(const offer& message, const net::key_set& keys, net::tx_datagram& out) noexcept;
void encode(const enrolment& message, const net::key_set& keys, net::tx_datagram& out) noexcept;
void encode(const invitation& message, const net::key_set& keys, net::tx_datagram& out) noexcept;

/// Each overload authenticates and parses a `message` that has passed check_header(). It returns `none`,
/// `malformed` or `bad_mac`. Names in `out` point into `message`.
net::drop_reason decode(net::bytes message, const net::key_set& keys, request& out) noexcept;
net::drop_reason decode(net::bytes message, const net::key_set& keys, response& out) noexcept;
net::drop_reason decode(net::bytes message, const net::key_set& keys, offer& out) noexcept;
net::drop_reason decode(net::bytes message, const net::key_set& keys, enrolment& out) noexcept;
net::drop_reason decode(net::bytes message, const net::key_set& keys, invitation& out) noexcept;

struct decode_result {
    net::drop_reason error;
    const net::key_set* keys;  ///< the keys that authenticated the message, to use for the response
};

/// Decodes `message` with the first key set in `ring` whose MAC matches.
decode_result decode_with_key_ring(net::bytes message, const net::key_ring& ring, auto& out) noexcept {
    for (const net::key_set& keys : ring.get_key_sets()) {
        if (const net::drop_reason reason = decode(message, keys, out); reason != net::drop_reason::bad_mac)
            return {reason, &keys};
    }
    return {net::drop_reason::bad_mac, nullptr};
}

/// Returns a keyed hash of `name`, which binds an enrolment's cookie to that name.
std::uint64_t compute_fingerprint(std::string_view name, const net::key_set& keys) noexcept;

}  // namespace systole::native
