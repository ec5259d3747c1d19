#pragma once

#include <cassert>

#include "engine/net/datagram.hpp"
#include "engine/net/ip.hpp"

// Reads and writes UDP datagrams as Ethernet frames, for drivers that bypass the kernel's IP stack.
namespace systole::net {

inline constexpr std::size_t udp_header_size = 8;

static_assert(ethernet_header_size + ipv6_header_size + udp_header_size + max_payload_size <= max_frame_size);
static_assert(ipv4_header_size + udp_header_size + fast_path_payload_size <= 0xff,
              "the fast paths compare lengths whose high byte is zero");

/// This host's addresses and offloads on one link.
struct local_interface {
    mac_address mac;
    endpoint listen;
    bool has_checksum_offload = false;  ///< the NIC completes a UDP checksum from the pseudo-header's sum
};

/// Matches an IPv4 frame for `local` with `fast_path_payload_size` bytes of payload, and sets `out` as
/// read_udp() would. Returns false for any other frame. It skips the UDP checksum: a MAC covers every byte
/// of a heartbeat, and its source address is not used.
[[gnu::always_inline]] inline bool read_udp_fast_path(bytes frame, const local_interface& local,
                                                      rx_datagram& out) noexcept {
    constexpr std::size_t header_size = ethernet_header_size + ipv4_header_size + udp_header_size;
    if (frame.size() != header_size + fast_path_payload_size) return false;
    const std::uint8_t* const ip = &frame[ethernet_header_size];
    // The ethertype, version, IHL and total length; then the fragment fields (except DF) and protocol.
    constexpr std::uint64_t expected_prefix =
        0x0008 | 0x45 << 16 |
        std::uint64_t{ipv4_header_size + udp_header_size + fast_path_payload_size} << 40;
    const bool is_match =
        (load<std::uint64_t>(ip - 2) & 0x0000'ffff'00ff'ffff) == expected_prefix &&
        (load<std::uint32_t>(ip + 6) & 0xff00'ff3f) == std::uint32_t{protocol_udp} << 24 &&
        load<std::uint32_t>(ip + 16) == local.listen.address.get_v4() &&
        __builtin_bswap32(load<std::uint32_t>(ip + 22)) ==
            (std::uint32_t{local.listen.port} << 16 | (udp_header_size + fast_path_payload_size)) &&
        fold_sum(compute_ones_complement_sum(ip, 16) + local.listen.address.get_v4()) == 0xffff;
    if (!is_match) return false;
    out.payload = {&frame[header_size], fast_path_payload_size};
    out.from.address = ip_address::from_v4(load<std::uint32_t>(ip + 12));
    out.from.port = load_be16(ip + 20);
    out.to.port = 0;
    out.error = drop_reason::none;
    return true;
}

/// The IPv6 counterpart of read_udp_fast_path().
[[gnu::always_inline]] inline bool read_udp_v6_fast_path(bytes frame, const local_interface& local,
                                                         rx_datagram& out) noexcept {
    constexpr std::size_t header_size = ethernet_header_size + ipv6_header_size + udp_header_size;
    if (frame.size() != header_size + fast_path_payload_size) return false;
    const std::uint8_t* const ip = &frame[ethernet_header_size];
    // Compares the ethertype, version and payload length, and ignores the traffic class and flow label.
    constexpr std::uint64_t expected_prefix =
        0xdd86 | 0x60 << 16 | std::uint64_t{udp_header_size + fast_path_payload_size} << 56;
    const bool is_match =
        (load<std::uint64_t>(ip - 2) & 0xffff'0000'00f0'ffff) == expected_prefix && ip[6] == protocol_udp &&
        load<ip_address>(ip + 24) == local.listen.address &&
        __builtin_bswap32(load<std::uint32_t>(ip + 42)) ==
            (std::uint32_t{local.listen.port} << 16 | (udp_header_size + fast_path_payload_size));
    if (!is_match) return false;
    out.payload = {&frame[header_size], fast_path_payload_size};
    out.from.address = load<ip_address>(ip + 8);
    out.from.port = load_be16(ip + 40);
    out.to.port = 0;
    out.error = drop_reason::none;
    return true;
}

/// Validates `packet` as a UDP datagram for `local.listen` and sets `out.payload` and `out.from`, or returns
/// why it is dropped. `is_checksum_verified` means that the NIC has verified the UDP checksum.
inline drop_reason read_udp(const ip_packet& packet, const local_interface& local, rx_datagram& out,
                            bool is_checksum_verified = false) noexcept {
    if (packet.protocol != protocol_udp || packet.to != local.listen.address) return drop_reason::not_for_us;
    if (packet.payload.size() < udp_header_size) return drop_reason::bad_frame;
    const std::uint8_t* const udp = packet.payload.data();
    const std::uint16_t length = load_be16(udp + 4);
    if (load_be16(udp + 2) != local.listen.port) return drop_reason::not_for_us;
    if (length < udp_header_size || length > packet.payload.size()) return drop_reason::bad_frame;
    const std::uint64_t pseudo_header_sum = packet.compute_pseudo_header_sum(length);
    const auto checksum = load<std::uint16_t>(udp + 6);
    // Only IPv4 may omit the checksum. Over a veth, a sender with checksum offload leaves only the
    // pseudo-header's sum in the field.
    const bool is_checksum_valid =
        checksum == 0
            ? packet.to.is_v4()
            : is_checksum_verified ||
                  fold_sum(pseudo_header_sum + compute_ones_complement_sum(udp, length)) == 0xffff ||
                  checksum == fold_sum(pseudo_header_sum);
    if (!is_checksum_valid) return drop_reason::bad_checksum;
    out.payload = {udp + udp_header_size, length - udp_header_size};
    out.from = {packet.from, load_be16(udp)};
    return drop_reason::none;
}

/// The same for an untagged Ethernet frame.
inline drop_reason read_udp(bytes frame, const local_interface& local, rx_datagram& out) noexcept {
    ip_packet packet;
    const drop_reason reason =
        packet.read(frame, [&](const ip_address& to) { return to == local.listen.address; });
    return reason != drop_reason::none ? reason : read_udp(packet, local, out);
}

/// Implements write_udp(). It is inlined so that a constant payload `size` unrolls the checksum and the copy.
[[gnu::always_inline]] inline std::size_t write_udp_with_size(std::uint8_t* frame,
                                                              const local_interface& local,
                                                              const mac_address& next_hop,
                                                              const tx_datagram& datagram,
                                                              std::size_t size) noexcept {
    assert(size <= max_payload_size);
    const basic_ip_header<const ip_address&> ip{local.listen.address, datagram.to.address, protocol_udp};
    const auto length = static_cast<std::uint16_t>(udp_header_size + size);
    const std::uint32_t ports = __builtin_bswap32(std::uint32_t{local.listen.port} << 16 | datagram.to.port);
    const std::uint64_t pseudo_header_sum = ip.compute_pseudo_header_sum(length);
    std::uint16_t checksum = fold_sum(pseudo_header_sum);
    if (!local.has_checksum_offload)
        checksum = finalize_checksum(pseudo_header_sum + ports + __builtin_bswap16(length) +
                                     compute_ones_complement_sum(datagram.data.data(), size));

    std::uint8_t* const udp = ip.write(frame, next_hop, local.mac, length);
    byte_writer writer{udp};
    writer.put(ports, __builtin_bswap16(length), checksum == 0 ? std::uint16_t{0xffff} : checksum);
    writer.put_range(datagram.data.data(), size);
    return static_cast<std::size_t>(udp - frame) + length;
}

/// Writes the Ethernet frame that carries `datagram` to `next_hop`, and returns its length.
inline std::size_t write_udp(std::uint8_t* frame, const local_interface& local, const mac_address& next_hop,
                             const tx_datagram& datagram) noexcept {
    return datagram.size == fast_path_payload_size
               ? write_udp_with_size(frame, local, next_hop, datagram, fast_path_payload_size)
               : write_udp_with_size(frame, local, next_hop, datagram, datagram.size);
}

}  // namespace systole::net
