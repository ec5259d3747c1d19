#pragma once

#include <chrono>
#include <cstddef>

#include "engine/net/listener.hpp"

// BFD Control packets (RFC 5880 section 4.1), encapsulated as in RFC 5881 and RFC 5883.
namespace systole::bfd {

inline constexpr net::protocol_id protocol{1};
inline constexpr std::uint16_t single_hop_port = 3784;
inline constexpr std::uint16_t multihop_port = 4784;
inline constexpr std::uint16_t first_source_port = 49152;
inline constexpr std::uint16_t source_port_count = 16384;
inline constexpr std::uint8_t max_ttl = 255;

constexpr bool is_control_port(std::uint16_t port) noexcept {
    return port == single_hop_port || port == multihop_port;
}

using microseconds = std::chrono::duration<std::uint32_t, std::micro>;

enum class state : std::uint8_t { admin_down, down, init, up };

inline constexpr auto state_names = std::to_array<std::string_view>({"admin_down", "down", "init", "up"});

/// The codes that this implementation sends. A neighbour may send any value up to 31.
enum class diagnostic : std::uint8_t {
    none = 0,
    detection_time_expired = 1,
    neighbour_signalled_down = 3,
    administratively_down = 7,
};

inline constexpr auto diagnostic_names = std::to_array<std::string_view>(
    {"none", "detection_time_expired", "echo_failed", "neighbour_signalled_down", "forwarding_plane_reset",
     "path_down", "concatenated_path_down", "administratively_down", "reverse_concatenated_path_down"});

/// The sender's own state and parameters, which every packet carries.
struct session_parameters {
    std::uint32_t discriminator = 0;
    microseconds desired_min_tx_interval{};
    microseconds required_min_rx_interval{};
    bfd::state state = state::down;
    bfd::diagnostic diagnostic = diagnostic::none;
    std::uint8_t detect_multiplier = 0;
    bool is_demand_mode = false;

    bool operator==(const session_parameters&) const = default;
};

// shm::bfd_status publishes it in shared memory.
static_assert(sizeof(session_parameters) == 16 &&
              offsetof(session_parameters, desired_min_tx_interval) == 4 &&
              offsetof(session_parameters, required_min_rx_interval) == 8 &&
              offsetof(session_parameters, state) == 12 && offsetof(session_parameters, diagnostic) == 13 &&
              offsetof(session_parameters, detect_multiplier) == 14 &&
              offsetof(session_parameters, is_demand_mode) == 15);

/// The mandatory section. Echo is not supported, so Required Min Echo RX Interval is always sent as 0.
struct control_packet {
    static constexpr std::size_t size = 24;

    session_parameters sender;
    std::uint32_t your_discriminator = 0;
    bool has_poll_bit = false;
    bool has_final_bit = false;
    bool is_authenticated = false;
    std::uint8_t length = size;  ///< including the authentication section

    bool operator==(const control_packet&) const = default;
};

inline constexpr std::size_t max_packet_size =
    control_packet::size + 28;  ///< with a SHA-1 authentication section

static_assert(max_packet_size + sizeof(net::tx_source) <= net::max_payload_size,
              "a tx_datagram stores its source after the payload");

inline constexpr std::uint8_t version = 1;
inline constexpr std::uint8_t poll_bit = 0x20;
inline constexpr std::uint8_t final_bit = 0x10;
inline constexpr std::uint8_t authenticated_bit = 0x04;
inline constexpr std::uint8_t demand_bit = 0x02;
inline constexpr std::uint8_t multipoint_bit = 0x01;

inline constexpr std::size_t your_discriminator_offset = 8;

/// Returns 0 if `message` is shorter than the mandatory section.
inline std::uint32_t read_your_discriminator(net::bytes message) noexcept {
    return message.size() < control_packet::size ? 0 : net::load_be32(&message[your_discriminator_offset]);
}

/// The low bits of a local discriminator identify the shard that owns the session.
inline constexpr unsigned shard_bits = 6;

/// Parses `message` into `out` with the checks of section 6.8.6 that need no session. Returns `none`,
/// `unknown_version` or `malformed`.
inline net::drop_reason decode(net::bytes message, control_packet& out) noexcept {
    if (!message.empty() && message[0] >> 5 != version) return net::drop_reason::unknown_version;
    if (message.size() < control_packet::size) return net::drop_reason::malformed;
    const std::uint8_t flags = message[1];
    out = {{net::load_be32(&message[4]), microseconds{net::load_be32(&message[12])},
            microseconds{net::load_be32(&message[16])}, static_cast<state>(flags >> 6),
            static_cast<diagnostic>(message[0] & 0x1f), message[2], (flags & demand_bit) != 0},
           net::load_be32(&message[your_discriminator_offset]),
           (flags & poll_bit) != 0,
           (flags & final_bit) != 0,
           (flags & authenticated_bit) != 0,
           message[3]};
    const bool is_valid = out.length >= control_packet::size + (out.is_authenticated ? 2 : 0) &&
                          out.length <= message.size() && out.sender.detect_multiplier != 0 &&
                          (flags & multipoint_bit) == 0 && out.sender.discriminator != 0 &&
                          (out.your_discriminator != 0 || out.sender.state <= state::down);
    return is_valid ? net::drop_reason::none : net::drop_reason::malformed;
}

/// Writes the `control_packet::size` bytes of the mandatory section to `out`.
inline void encode(const control_packet& packet, std::uint8_t* out) noexcept {
    const session_parameters& sender = packet.sender;
    const unsigned flags = static_cast<unsigned>(sender.state) << 6 | packet.has_poll_bit * poll_bit |
                           packet.has_final_bit * final_bit | packet.is_authenticated * authenticated_bit |
                           sender.is_demand_mode * demand_bit;
    const std::uint32_t first_word = (version << 5 | static_cast<unsigned>(sender.diagnostic)) << 24 |
                                     flags << 16 | sender.detect_multiplier << 8 | packet.length;
    // 64-bit stores match the checksum's loads, which allows store forwarding.
    const auto pack_words = [](std::uint64_t high_word, std::uint32_t low_word) {
        return __builtin_bswap64(high_word << 32 | low_word);
    };
    net::byte_writer{out}.put(pack_words(first_word, sender.discriminator),
                              pack_words(packet.your_discriminator, sender.desired_min_tx_interval.count()),
                              pack_words(sender.required_min_rx_interval.count(), 0));
}

}  // namespace systole::bfd
