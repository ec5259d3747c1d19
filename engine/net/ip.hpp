#pragma once

#include <cassert>

#include "engine/net/checksum.hpp"
#include "engine/net/drop_reason.hpp"
#include "engine/net/endpoint.hpp"

// Ethernet, IPv4 and IPv6 headers, for drivers that bypass the kernel's IP stack.
namespace systole::net {

using mac_address = std::array<std::uint8_t, 6>;

inline constexpr mac_address broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
inline constexpr std::size_t ethernet_header_size = 14;
inline constexpr std::size_t vlan_tag_size = 4;
inline constexpr std::size_t ipv4_header_size = 20;
inline constexpr std::size_t ipv6_header_size = 40;
inline constexpr std::size_t min_frame_size = 60;
inline constexpr std::size_t max_frame_size = 1514;
inline constexpr std::uint16_t ethertype_ipv4 = 0x0800;
inline constexpr std::uint16_t ethertype_arp = 0x0806;
inline constexpr std::uint16_t ethertype_vlan = 0x8100;
inline constexpr std::uint16_t ethertype_ipv6 = 0x86dd;
inline constexpr std::uint8_t protocol_hop_by_hop = 0;
inline constexpr std::uint8_t protocol_icmp = 1;
inline constexpr std::uint8_t protocol_udp = 17;
inline constexpr std::uint8_t protocol_icmpv6 = 58;
inline constexpr std::uint8_t tos_network_control = 0xc0;  ///< DSCP CS6, as routing protocols use

/// Returns 0 if `frame` is shorter than an Ethernet header.
inline std::uint16_t read_ethertype(bytes frame) noexcept {
    return frame.size() < ethernet_header_size ? 0 : load_be16(&frame[12]);
}

inline void write_ethernet(std::uint8_t* frame, const mac_address& to, const mac_address& from,
                           std::uint16_t ethertype) noexcept {
    store(frame, to);
    store(frame + 6, from);
    store_be16(frame + 12, ethertype);
}

/// Returns the IEEE 802.1Q VLAN ID, or 0 for an untagged or priority-tagged frame.
inline std::uint16_t read_vlan_id(bytes frame) noexcept {
    return read_ethertype(frame) == ethertype_vlan && frame.size() >= ethernet_header_size + vlan_tag_size
               ? load_be16(&frame[14]) & 0xfff
               : 0;
}

/// Returns a view of `frame` with the ethertype and payload at their untagged offsets. Read the MAC addresses
/// from `frame`, not from the result.
inline bytes skip_vlan_tag(bytes frame) noexcept {
    return read_ethertype(frame) == ethertype_vlan ? frame.subspan(vlan_tag_size) : frame;
}

/// Tags the frame that was written at `frame + vlan_tag_size` with `vlan` and priority 6, which matches CS6.
inline void insert_vlan_tag(std::uint8_t* frame, std::uint16_t vlan) noexcept {
    assert(vlan <= 0xfff);
    std::memmove(frame, frame + vlan_tag_size, 12);
    store_be16(frame + 12, ethertype_vlan);
    store_be16(frame + 14, 6 << 13 | vlan);
}

inline bool is_multicast_v6(const ip_address& address) noexcept { return address.octets[0] == 0xff; }

/// The hot path makes `Address` a reference: a copy goes through the stack and stalls store forwarding.
template <class Address>
struct basic_ip_header {
    Address from;
    Address to;
    std::uint8_t protocol = 0;
    std::uint8_t ttl = 255;

    [[nodiscard, gnu::always_inline]] std::uint64_t compute_pseudo_header_sum(
        std::size_t length) const noexcept {
        const std::uint64_t address_sum = from.is_v4()
                                              ? std::uint64_t{from.get_v4()} + to.get_v4()
                                              : compute_ones_complement_sum(from.octets.data(), 16) +
                                                    compute_ones_complement_sum(to.octets.data(), 16);
        return address_sum + (protocol << 8) + __builtin_bswap16(static_cast<std::uint16_t>(length));
    }

    /// Writes the Ethernet and IP headers for `length` bytes of payload, and returns the payload's address.
    [[gnu::always_inline]] std::uint8_t* write(std::uint8_t* frame, const mac_address& to_mac,
                                               const mac_address& from_mac,
                                               std::size_t length) const noexcept {
        std::uint8_t* const ip = frame + ethernet_header_size;
        const auto to_be16 = [](std::size_t value) {
            return __builtin_bswap16(static_cast<std::uint16_t>(value));
        };
        if (!from.is_v4()) {
            write_ethernet(frame, to_mac, from_mac, ethertype_ipv6);
            byte_writer{ip}.put(__builtin_bswap32(6U << 28 | tos_network_control << 20), to_be16(length),
                                protocol, ttl, from, to);
            return ip + ipv6_header_size;
        }
        // The checksum is computed from registers: reloading the stored header would stall store forwarding.
        constexpr std::uint32_t dont_fragment_word = 0x0040'0000;  // identification 0, DF set
        const std::uint32_t first_word =
            0x45U | tos_network_control << 8 | std::uint32_t{to_be16(ipv4_header_size + length)} << 16;
        const auto ttl_and_protocol = static_cast<std::uint16_t>(ttl | protocol << 8);
        const std::uint16_t checksum = finalize_checksum(std::uint64_t{first_word} + dont_fragment_word +
                                                         ttl_and_protocol + from.get_v4() + to.get_v4());
        write_ethernet(frame, to_mac, from_mac, ethertype_ipv4);
        byte_writer{ip}.put(first_word, dont_fragment_word, ttl_and_protocol, checksum, from.get_v4(),
                            to.get_v4());
        return ip + ipv4_header_size;
    }
};

using ip_header = basic_ip_header<ip_address>;

struct ip_packet : ip_header {
    bytes payload;

    /// Parses an untagged frame whose destination satisfies `is_local_address` or is an IPv6 multicast group,
    /// or returns why it is dropped. Fragments are not supported.
    drop_reason read(bytes frame, const auto& is_local_address) noexcept {
        switch (read_ethertype(frame)) {
            case ethertype_ipv4: return read_v4(frame.subspan(ethernet_header_size), is_local_address);
            case ethertype_ipv6: return read_v6(frame.subspan(ethernet_header_size), is_local_address);
            default: return drop_reason::not_for_us;
        }
    }

private:
    drop_reason read_v4(bytes ip, const auto& is_local_address) noexcept {
        if (ip.size() < ipv4_header_size) return drop_reason::bad_frame;
        from = ip_address::from_v4(load<std::uint32_t>(&ip[12]));
        to = ip_address::from_v4(load<std::uint32_t>(&ip[16]));
        if (!is_local_address(to)) return drop_reason::not_for_us;
        const std::size_t header_size = (ip[0] & 0xfU) * 4;
        const std::size_t total_length = load_be16(&ip[2]);
        const bool is_fragment = (load_be16(&ip[6]) & 0x3fff) != 0;
        if (ip[0] >> 4 != 4 || header_size < ipv4_header_size || is_fragment || total_length < header_size ||
            total_length > ip.size())
            return drop_reason::bad_frame;
        if (fold_sum(compute_ones_complement_sum(ip.data(), header_size)) != 0xffff)
            return drop_reason::bad_checksum;
        ttl = ip[8];
        protocol = ip[9];
        payload = ip.subspan(header_size, total_length - header_size);
        return drop_reason::none;
    }

    drop_reason read_v6(bytes ip, const auto& is_local_address) noexcept {
        if (ip.size() < ipv6_header_size) return drop_reason::bad_frame;
        load_fields(&ip[6], protocol, ttl, from, to);
        if (to.is_v4() || (!is_multicast_v6(to) && !is_local_address(to))) return drop_reason::not_for_us;
        const std::size_t length = load_be16(&ip[4]);
        if (ip[0] >> 4 != 6 || length > ip.size() - ipv6_header_size || from.is_v4() || is_multicast_v6(from))
            return drop_reason::bad_frame;
        payload = ip.subspan(ipv6_header_size, length);
        if (protocol != protocol_hop_by_hop) return drop_reason::none;
        // MLD queries follow a hop-by-hop header, the only extension header that is supported.
        if (length < 8 || (payload[1] + 1U) * 8 > length) return drop_reason::bad_frame;
        protocol = payload[0];
        payload = payload.subspan((payload[1] + 1U) * 8);
        return drop_reason::none;
    }
};

}  // namespace systole::net
