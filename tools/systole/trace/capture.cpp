#include <fmt/core.h>
#include <pcap/pcap.h>

#include "engine/net/frame.hpp"
#include "engine/protocols/native/codec.hpp"
#include "tools/systole/trace/bfd_streams.hpp"

namespace systole::trace {
namespace {

using net::bytes;

bytes skip_bytes(bytes buffer, std::size_t count) noexcept {
    return buffer.subspan(std::min(count, buffer.size()));
}

/// Returns the bytes after the link header and any VLAN tags; empty unless the EtherType is IPv4 or IPv6.
/// Throws std::invalid_argument for an unsupported `link_type`.
bytes extract_ip_packet(bytes frame, int link_type) {
    const auto skip_link_header = [frame](std::size_t ethertype_offset, std::size_t header_size) {
        for (; header_size <= frame.size(); ethertype_offset = header_size + 2, header_size += 4) {
            const std::uint16_t ethertype = net::load_be16(&frame[ethertype_offset]);
            if (ethertype == net::ethertype_ipv4 || ethertype == 0x86dd) return frame.subspan(header_size);
            if (ethertype != 0x8100 && ethertype != 0x88a8) break;
        }
        return bytes{};
    };
    switch (link_type) {
        case DLT_EN10MB: return skip_link_header(12, net::ethernet_header_size);
        case DLT_LINUX_SLL: return skip_link_header(14, 16);
        case DLT_LINUX_SLL2: return skip_link_header(0, 20);
        case DLT_RAW:
        case DLT_IPV4:
        case DLT_IPV6: return frame;
        default:
            throw std::invalid_argument{
                fmt::format("the link type is {}; capture on Ethernet, or with -i any",
                            pcap_datalink_val_to_description_or_dlt(link_type))};
    }
}

struct captured_datagram {
    net::ip_address from;
    net::ip_address to;
    bytes udp;  ///< header and payload; empty unless the packet is unfragmented UDP
};

/// Checksums are not verified: a capture on the sender precedes checksum offload.
captured_datagram extract_udp_datagram(bytes ip) noexcept {
    constexpr std::size_t ipv6_size = 40;
    if (ip.size() >= net::ipv4_header_size && ip[0] >> 4 == 4 && ip[9] == net::protocol_udp &&
        (net::load_be16(&ip[6]) & 0x3fff) == 0) {
        return {net::ip_address::from_v4(net::load<std::uint32_t>(&ip[12])),
                net::ip_address::from_v4(net::load<std::uint32_t>(&ip[16])),
                skip_bytes(ip, std::size_t{ip[0] & 0xfU} * 4)};
    }
    if (ip.size() >= ipv6_size && ip[0] >> 4 == 6 && ip[6] == net::protocol_udp) {
        return {net::load<net::ip_address>(&ip[8]), net::load<net::ip_address>(&ip[24]),
                skip_bytes(ip, ipv6_size)};
    }
    return {};
}

duration get_capture_time(const pcap_pkthdr& capture_header) {
    if (capture_header.ts.tv_sec < 0 || capture_header.ts.tv_sec > UINT32_MAX)
        throw std::invalid_argument{"the timestamp is out of range"};
    return capture_header.ts.tv_sec * 1s + capture_header.ts.tv_usec * 1ns;
}

void process_bfd_packet(const captured_datagram& packet, const pcap_pkthdr& capture_header,
                        bfd_streams& streams, sequencer& out) {
    constexpr std::uint16_t seamless_bfd_port = 7784;
    if (packet.udp.size() < net::udp_header_size) return;
    const std::uint16_t port = net::load_be16(&packet.udp[2]);
    if (port == seamless_bfd_port || net::load_be16(packet.udp.data()) == seamless_bfd_port)
        out.set_skip_reason("it has Seamless BFD, which systole does not support");
    if (!bfd::is_control_port(port)) return;
    const std::size_t length = net::load_be16(&packet.udp[4]);
    if (packet.udp.size() < std::min(length, net::udp_header_size + bfd::max_packet_size))
        throw std::invalid_argument{"the BFD packet is truncated; capture at least 160 bytes of each packet"};
    const bytes message =
        skip_bytes(packet.udp.first(std::min(length, packet.udp.size())), net::udp_header_size);
    streams.add_packet(packet.from, {packet.to, port}, message, get_capture_time(capture_header), out);
}

void process_native_packet(const captured_datagram& packet, const pcap_pkthdr& capture_header,
                           sequencer& out) {
    const bytes message = skip_bytes(packet.udp, net::udp_header_size);
    if (native::check_header(message) != net::drop_reason::none ||
        net::load_be16(&packet.udp[4]) != net::udp_header_size + native::stream_message::size ||
        native::read_type(message) != native::message_type::heartbeat) {
        return;
    }
    if (message.size() < native::stream_message::size) {
        throw std::invalid_argument{"the heartbeat is truncated; capture at least 128 bytes of each packet"};
    }
    const auto decoded_message = native::stream_message::decode(message);
    if (decoded_message.interval < native::min_heartbeat_interval ||
        decoded_message.interval > native::max_heartbeat_interval)
        return;
    const std::string peer = fmt::format(
        "{} port {} to {} stream {}.{}", to_text(packet.from), net::load_be16(packet.udp.data()),
        to_text(packet.to), native::read_shard_selector(message), decoded_message.token.get_slot());
    // A restarted monitor selects a new token and resets its detector, so the token is part of the
    // incarnation.
    out.add(
        {.arrival_time = get_capture_time(capture_header),
         .sequence = decoded_message.sequence,
         .sequence_modulus = std::uint64_t{1} << 32,
         .incarnation = static_cast<std::uint64_t>(decoded_message.incarnation) ^ decoded_message.token.bits,
         .announced_interval = decoded_message.interval,
         .peer = peer});
}

}  // namespace

bool is_capture(std::FILE* stream) {
    std::array<std::uint8_t, 4> magic_bytes{};
    // The stream may be a pipe, so it cannot seek. glibc supports more than the one byte of ungetc that C
    // requires.
    for (std::size_t count = std::fread(magic_bytes.data(), 1, magic_bytes.size(), stream); count > 0;
         --count) {
        std::ungetc(magic_bytes[count - 1], stream);
    }
    const auto magic = net::load<std::uint32_t>(magic_bytes.data());
    return std::ranges::any_of(
        std::array{0xa1b2c3d4U, 0xa1b23c4dU, 0x0a0d0d0aU}, [&](std::uint32_t expected_magic) {
            return magic == expected_magic || magic == __builtin_bswap32(expected_magic);
        });
}

void read_capture(file stream, std::uint64_t& packet_number, sequencer& out) {
    std::array<char, PCAP_ERRBUF_SIZE> error{};
    const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture{
        pcap_fopen_offline_with_tstamp_precision(stream.get(), PCAP_TSTAMP_PRECISION_NANO, error.data()),
        pcap_close};
    if (!capture) throw std::invalid_argument{error.data()};
    std::ignore = stream.release();  // libpcap closes it

    const int link_type = pcap_datalink(capture.get());
    bfd_streams streams;
    pcap_pkthdr* capture_header = nullptr;
    const std::uint8_t* frame = nullptr;
    for (int result = 0;
         (result = pcap_next_ex(capture.get(), &capture_header, &frame)) != PCAP_ERROR_BREAK;) {
        ++packet_number;
        if (result != 1) throw std::invalid_argument{pcap_geterr(capture.get())};
        const captured_datagram packet =
            extract_udp_datagram(extract_ip_packet({frame, capture_header->caplen}, link_type));
        process_native_packet(packet, *capture_header, out);
        process_bfd_packet(packet, *capture_header, streams, out);
    }
}

}  // namespace systole::trace
