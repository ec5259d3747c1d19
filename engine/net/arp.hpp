#pragma once

#include <algorithm>
#include <optional>

#include "engine/net/ip.hpp"

namespace systole::net {

/// ARP for IPv4 over Ethernet (RFC 826).
struct arp_message {
    enum class operation : std::uint8_t { request = 1, reply = 2 };

    operation opcode;
    mac_address sender_mac;
    ip_address sender;
    mac_address target_mac;
    ip_address target;

    /// Parses an untagged ARP frame. Returns nullopt unless it is a complete IPv4 request or reply.
    static std::optional<arp_message> read(bytes frame) noexcept {
        if (frame.size() < ethernet_header_size + message_size) return std::nullopt;
        const std::uint8_t* const body = &frame[ethernet_header_size];
        const operation opcode{body[fixed_header.size()]};
        if (!std::equal(fixed_header.begin(), fixed_header.end(), body) ||
            (opcode != operation::request && opcode != operation::reply)) {
            return std::nullopt;
        }
        return arp_message{opcode, load<mac_address>(body + 8),
                           ip_address::from_v4(load<std::uint32_t>(body + 14)), load<mac_address>(body + 18),
                           ip_address::from_v4(load<std::uint32_t>(body + 24))};
    }

    /// Writes the frame, which needs `min_frame_size` bytes, and returns its length. Requests are broadcast.
    std::size_t write(std::uint8_t* frame) const noexcept {
        std::fill_n(frame, min_frame_size, 0);
        write_ethernet(frame, opcode == operation::request ? broadcast_mac : target_mac, sender_mac,
                       ethertype_arp);
        byte_writer{frame + ethernet_header_size}.put(fixed_header, opcode, sender_mac, sender.get_v4(),
                                                      target_mac, target.get_v4());
        return min_frame_size;
    }

private:
    static constexpr std::size_t message_size = 28;
    // Hardware type Ethernet, protocol type IPv4, their address lengths, and the high byte of the opcode.
    static constexpr std::array<std::uint8_t, 7> fixed_header{0, 1, 8, 0, 6, 4, 0};

    static_assert(fixed_header.size() + sizeof(operation) + 2 * (sizeof(mac_address) + 4) == message_size &&
                  ethernet_header_size + message_size <= min_frame_size);
};

}  // namespace systole::net
