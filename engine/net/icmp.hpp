#pragma once

#include <algorithm>
#include <cassert>
#include <optional>

#include "engine/net/frame.hpp"

// The parts of ICMP (RFC 792) and ICMPv6 (RFC 4443) that a host needs: echo, neighbour discovery and
// multicast listener reports. Each write function fills an Ethernet frame and returns its length.
namespace systole::net::icmp {

enum class type : std::uint8_t {
    echo_reply_v4 = 0,
    echo_request_v4 = 8,
    echo_request_v6 = 128,
    echo_reply_v6 = 129,
    multicast_listener_query = 130,
    neighbour_solicitation = 135,
    neighbour_advertisement = 136,
    multicast_listener_report = 143,
};

inline constexpr ip_address all_nodes_address{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

/// Returns the multicast group that receives neighbour solicitations for `address` (RFC 4291, 2.7.1).
inline ip_address get_solicited_node_address(const ip_address& address) noexcept {
    const auto& octets = address.octets;
    return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, octets[13], octets[14], octets[15]}};
}

/// Returns the Ethernet address of an IPv6 multicast `group` (RFC 2464, 7).
inline mac_address get_multicast_mac(const ip_address& group) noexcept {
    return {0x33, 0x33, group.octets[12], group.octets[13], group.octets[14], group.octets[15]};
}

inline std::uint64_t compute_sum(const ip_header& ip, bytes message) noexcept {
    return compute_ones_complement_sum(message.data(), message.size()) +
           (ip.from.is_v4() ? 0 : ip.compute_pseudo_header_sum(message.size()));
}

/// Returns nullopt unless `packet` is ICMP for its address family, with code 0 and a valid checksum.
inline std::optional<type> read_type(const ip_packet& packet) noexcept {
    const bool is_valid = packet.protocol == (packet.to.is_v4() ? protocol_icmp : protocol_icmpv6) &&
                          packet.payload.size() >= 8 &&
                          fold_sum(compute_sum(packet, packet.payload)) == 0xffff;
    if (!is_valid || packet.payload[1] != 0 || packet.to.is_v4() != (packet.payload[0] < 128))
        return std::nullopt;
    return type{packet.payload[0]};
}

/// Sets the type and checksum of `message`, which is the end of `frame`, and returns the frame's length.
inline std::size_t finalize_message(const std::uint8_t* frame, const ip_header& ip, type message_type,
                                    mutable_bytes message) noexcept {
    assert(message.size() >= 8);
    store(message.data(), std::uint32_t{static_cast<std::uint8_t>(message_type)});
    store(&message[2], finalize_checksum(compute_sum(ip, message)));
    return static_cast<std::size_t>(message.data() + message.size() - frame);
}

/// The reply is no longer than `request`, so it cannot amplify traffic.
inline std::size_t write_echo_reply(std::uint8_t* frame, const local_interface& local, const mac_address& to,
                                    const ip_packet& request) noexcept {
    const ip_header ip{request.to, request.from, request.protocol};
    std::uint8_t* const message = ip.write(frame, to, local.mac, request.payload.size());
    std::ranges::copy(request.payload, message);
    return finalize_message(frame, ip, request.to.is_v4() ? type::echo_reply_v4 : type::echo_reply_v6,
                            {message, request.payload.size()});
}

/// A neighbour solicitation or advertisement (RFC 4861, 4.3 and 4.4).
struct ndp_message {
    static constexpr std::uint8_t solicited_flag = 0x40;
    static constexpr std::uint8_t override_flag = 0x20;

    type message_type;
    std::uint8_t flags;
    ip_address target;
    std::optional<mac_address> mac;  ///< the link-layer address option: source in a solicitation, else target

    /// Parses a packet of either type. Returns nullopt if it fails the checks of RFC 4861, 7.1.
    static std::optional<ndp_message> read(const ip_packet& packet) noexcept {
        const bytes message = packet.payload;
        if (packet.ttl != 255 || message.size() < fixed_size) return std::nullopt;
        ndp_message message_fields{type{message[0]}, message[4], load<ip_address>(&message[8])};
        for (bytes options = message.subspan(fixed_size); !options.empty();
             options = options.subspan(options[1] * 8U)) {
            if (options.size() < 8 || options[1] == 0 || options[1] * 8U > options.size())
                return std::nullopt;
            if (options[0] == message_fields.get_mac_option_type())
                message_fields.mac = load<mac_address>(&options[2]);
        }
        return is_multicast_v6(message_fields.target) ? std::nullopt : std::optional{message_fields};
    }

    /// Requires `mac`.
    std::size_t write(std::uint8_t* frame, const local_interface& local, const ip_address& to,
                      const mac_address& to_mac) const noexcept {
        assert(mac.has_value());
        const ip_header ip{local.listen.address, to, protocol_icmpv6};
        std::uint8_t* const message = ip.write(frame, to_mac, local.mac, fixed_size + 8);
        byte_writer{message + 4}.put(std::uint32_t{flags}, target, get_mac_option_type(), std::uint8_t{1},
                                     *mac);
        return finalize_message(frame, ip, message_type, {message, fixed_size + 8});
    }

private:
    static constexpr std::size_t fixed_size = 24;

    [[nodiscard]] std::uint8_t get_mac_option_type() const noexcept {
        return message_type == type::neighbour_solicitation ? 1 : 2;
    }
};

/// Joins this host's solicited-node group, so that snooping switches forward to it (MLDv2, RFC 3810, 5.2).
inline std::size_t write_mld_report(std::uint8_t* frame, const local_interface& local,
                                    bool is_query_response) noexcept {
    constexpr ip_address mld_routers_address{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x16}};
    constexpr std::array<std::uint8_t, 8> router_alert{protocol_icmpv6, 0, 5, 2, 0, 0, 1, 0};
    constexpr std::size_t size = 28;
    const mac_address& mac = local.mac;
    const ip_address link_local{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, static_cast<std::uint8_t>(mac[0] ^ 2), mac[1],
                                 mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}};
    std::uint8_t* const options = ip_header{link_local, mld_routers_address, protocol_hop_by_hop, 1}.write(
        frame, get_multicast_mac(mld_routers_address), mac, router_alert.size() + size);
    // One record with no sources: MODE_IS_EXCLUDE in response to a query, else CHANGE_TO_EXCLUDE_MODE.
    const std::array<std::uint8_t, 12> report_header{
        0, 0, 0, 0, 0, 0, 0, 1, static_cast<std::uint8_t>(is_query_response ? 2 : 4), 0, 0, 0};
    byte_writer{options}.put(router_alert, report_header, get_solicited_node_address(local.listen.address));
    return finalize_message(frame, {link_local, mld_routers_address, protocol_icmpv6},
                            type::multicast_listener_report, {options + router_alert.size(), size});
}

}  // namespace systole::net::icmp
