// Fuzzes the Ethernet frames that ip_stack receives and sends.

#include "drivers/ip_stack/ip_stack.hpp"
#include "engine/net/arp.hpp"
#include "engine/net/icmp.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "tests/fuzz/target.hpp"

namespace systole::fuzz {
namespace {

namespace icmp = net::icmp;

constexpr auto accept_any_address = [](const net::ip_address&) { return true; };

/// Recomputes the IPv4 and transport checksums, as far as the headers can be parsed.
void fix_checksums(byte_vector& frame) {
    const net::bytes untagged_frame = net::skip_vlan_tag(frame);
    const auto fix_checksum = [&](net::bytes covered, std::size_t checksum_offset, std::uint64_t pseudo_sum) {
        if (covered.size() < checksum_offset + 2) return;
        std::uint8_t* const checksum_field =
            &frame[static_cast<std::size_t>(&covered[checksum_offset] - frame.data())];
        net::store_be16(checksum_field, 0);
        net::store(checksum_field, net::finalize_checksum(pseudo_sum + net::compute_ones_complement_sum(
                                                                           covered.data(), covered.size())));
    };
    if (net::read_ethertype(untagged_frame) == net::ethertype_ipv4 &&
        untagged_frame.size() > net::ethernet_header_size) {
        const net::bytes ip = untagged_frame.subspan(net::ethernet_header_size);
        fix_checksum(ip.first(std::min<std::size_t>((ip[0] & 0xfU) * 4, ip.size())), 10, 0);
    }
    net::ip_packet packet;
    if (packet.read(untagged_frame, accept_any_address) != net::drop_reason::none) return;
    fix_checksum(
        packet.payload, packet.protocol == net::protocol_udp ? 6 : 2,
        packet.protocol == net::protocol_icmp ? 0 : packet.compute_pseudo_header_sum(packet.payload.size()));
}

class link_under_test {
public:
    enum class step : std::uint8_t { receive, send, wait, count };

    link_under_test(bool is_v6, bool is_tagged)
        : local{{2, 0, 0, 0, 0, 1}, net::parse_endpoint(is_v6 ? "2001:db8::1" : "198.18.0.1")},
          remote{{2, 0, 0, 0, 0, 2}, net::parse_endpoint(is_v6 ? "2001:db8::2" : "198.18.0.2")},
          vlan_{static_cast<std::uint16_t>(is_tagged ? 7 : 0)},
          stack_{local,
                 {.prefix_length = is_v6 ? 64U : 24U, .gateway = remote.listen.address, .vlan = vlan_},
                 16,
                 protocol_transports} {
        stack_.open_listeners(std::array{net::endpoint{local.listen.address, bfd::single_hop_port},
                                         net::endpoint{net::parse_address("fe80::1"), bfd::single_hop_port}});
    }

    void run_step(input_reader& reader) {
        switch (reader.read_enum<step>()) {
            case step::receive: receive_frame(reader); break;
            case step::send: send_datagram(reader); break;
            default: stack_.update_link_state(reader.read_flag(), now_), now_ += reader.read_duration();
        }
        while (stack_.has_control_frames()) {
            check_generated_frame(
                build_frame([&](std::uint8_t* buffer) { return stack_.write_control_frame(buffer); }));
            stack_.handle_control_frame_sent(now_);
        }
    }

    static byte_vector build_frame(const auto& write) {
        byte_vector frame(net::max_frame_size + net::vlan_tag_size);
        frame.resize(write(frame.data()));
        return frame;
    }

    [[nodiscard]] byte_vector add_vlan_tag(byte_vector frame) const {
        if (vlan_ == 0) return frame;
        frame.insert(frame.begin(), net::vlan_tag_size, 0);
        net::insert_vlan_tag(frame.data(), vlan_);
        return frame;
    }

    net::local_interface local;
    net::local_interface remote;
    net::endpoint last_source = remote.listen;

private:
    void receive_frame(input_reader& reader) {
        const bool should_fix_checksums = reader.read_flag();
        byte_vector frame = reader.read_bytes();
        if (should_fix_checksums) fix_checksums(frame);
        net::rx_datagram datagram;
        if (!stack_.receive_frame(frame, datagram, now_)) return;
        require(!stack_.has_control_frames(), "a datagram or a dropped frame generates no control frame");
        if (datagram.error != net::drop_reason::none) return;
        last_source = datagram.from;
        require(net::read_vlan_id(frame) == vlan_, "an accepted frame has the configured VLAN ID");

        // The generic parser is the oracle for the fast paths. These skip the UDP checksum and the validation
        // of an IPv6 source address, because a MAC authenticates their payload.
        const bool is_invalid_source = is_multicast_v6(datagram.from.address) ||
                                       datagram.from.address.is_v4() != local.listen.address.is_v4();
        if (is_invalid_source && datagram.payload.size() == net::fast_path_payload_size &&
            datagram.to.port == 0) {
            last_source = remote.listen;
            return;
        }
        net::ip_packet packet;
        require(packet.read(net::skip_vlan_tag(frame), accept_any_address) == net::drop_reason::none,
                "an accepted datagram is in a valid IP packet");
        const net::local_interface destination{local.mac, datagram.to.port == 0 ? local.listen : datagram.to};
        net::rx_datagram expected;
        const net::drop_reason reason = read_udp(packet, destination, expected, true);
        if (reason == net::drop_reason::bad_checksum &&
            datagram.payload.size() == net::fast_path_payload_size)
            return;
        require(reason == net::drop_reason::none && expected.from == datagram.from &&
                    expected.payload.data() == datagram.payload.data() &&
                    expected.payload.size() >= datagram.payload.size(),
                "the fast path and the generic parser return the same datagram");
    }

    void send_datagram(input_reader& reader) {
        using enum net::traffic_class;
        const std::size_t kind = reader.read_below(6);
        const bool has_source = kind >= 4;
        net::tx_datagram datagram{last_source, 0,
                                  std::array{stream, response, renewal, probe, stream, probe}[kind]};
        const byte_vector payload = reader.read_bytes();
        datagram.size = static_cast<std::uint8_t>(
            std::min(payload.size(), has_source ? bfd::max_packet_size : net::max_payload_size));
        std::copy_n(payload.begin(), datagram.size, datagram.data.begin());
        if (has_source) {
            datagram.to = {remote.listen.address,
                           reader.read_flag() ? bfd::multihop_port : bfd::single_hop_port};
            datagram.set_source({local.listen});
        }
        const byte_vector frame =
            build_frame([&](std::uint8_t* buffer) { return stack_.write_frame(datagram, buffer, now_); });
        if (frame.empty() || is_multicast_v6(datagram.to.address)) return;
        net::rx_datagram parsed_datagram;
        require(read_udp(net::skip_vlan_tag(frame), {{}, datagram.to}, parsed_datagram) ==
                        net::drop_reason::none &&
                    parsed_datagram.from == local.listen &&
                    std::ranges::equal(parsed_datagram.payload, datagram.get_payload()),
                "read_udp() returns the datagram passed to write_frame()");
        require((frame[0] & 1) == 0, "a unicast datagram has a unicast destination MAC address");
    }

    void check_generated_frame(const byte_vector& frame) const {
        require(net::read_vlan_id(frame) == vlan_ && net::load<net::mac_address>(&frame[6]) == local.mac,
                "a control frame has the local MAC address and VLAN ID");
        const net::bytes untagged_frame = net::skip_vlan_tag(frame);
        net::ip_packet packet;
        require(net::read_ethertype(untagged_frame) == net::ethertype_arp
                    ? net::arp_message::read(untagged_frame).has_value()
                    : packet.read(untagged_frame, accept_any_address) == net::drop_reason::none &&
                          icmp::read_type(packet),
                "a control frame is a valid ARP or ICMP message");
    }

    std::uint16_t vlan_;
    drivers::ip_stack stack_;
    instant now_{1000s};
};

void run_frames(input_reader reader) {
    const bool is_v6 = reader.read_flag();
    link_under_test link{is_v6, reader.read_flag()};
    while (!reader.empty()) link.run_step(reader);
}

std::vector<byte_vector> make_seed_frames(const net::local_interface& remote,
                                          const net::local_interface& local) {
    std::vector<byte_vector> frames;
    const auto add_frame = [&](const auto& write) { frames.push_back(link_under_test::build_frame(write)); };
    const net::ip_address& from = remote.listen.address;
    const net::ip_address& to = local.listen.address;
    for (const net::tx_datagram& datagram :
         {net::tx_datagram{local.listen, net::fast_path_payload_size}, net::tx_datagram{local.listen, 83},
          net::tx_datagram{{to, bfd::single_hop_port}, bfd::control_packet::size}})
        add_frame([&](std::uint8_t* buffer) { return write_udp(buffer, remote, local.mac, datagram); });
    for (const icmp::type message_type :
         {to.is_v4() ? icmp::type::echo_request_v4 : icmp::type::echo_request_v6,
          icmp::type::multicast_listener_query}) {
        add_frame([&](std::uint8_t* buffer) {
            const net::ip_header ip{from, to, to.is_v4() ? net::protocol_icmp : net::protocol_icmpv6};
            return icmp::finalize_message(buffer, ip, message_type,
                                          {ip.write(buffer, local.mac, remote.mac, 24), 24});
        });
    }
    if (to.is_v4()) {
        using enum net::arp_message::operation;
        for (const auto message_type : {request, reply})
            add_frame([&](std::uint8_t* buffer) {
                return net::arp_message{message_type, remote.mac, from, {}, to}.write(buffer);
            });
        return frames;
    }
    for (const icmp::ndp_message& message :
         {icmp::ndp_message{icmp::type::neighbour_solicitation, 0, to, remote.mac},
          icmp::ndp_message{icmp::type::neighbour_advertisement, 0x60, from, remote.mac}})
        add_frame([&](std::uint8_t* buffer) { return message.write(buffer, remote, to, local.mac); });
    add_frame([&](std::uint8_t* buffer) { return icmp::write_mld_report(buffer, remote, true); });
    return frames;
}

std::vector<input_builder> make_frame_seeds() {
    using enum link_under_test::step;
    std::vector<input_builder> seeds;
    for (const int variant : {0, 1, 2, 3}) {
        const link_under_test link{variant / 2 != 0, variant % 2 != 0};
        for (const byte_vector& frame : make_seed_frames(link.remote, link.local)) {
            input_builder& seed = seeds.emplace_back().write_values(variant / 2, variant % 2);
            seed.write_values(send, net::traffic_class::probe).write_sized_bytes(byte_vector(8));
            seed.write_values(receive, true)
                .write_sized_bytes(link.add_vlan_tag(frame))
                .write_values(wait, true)
                .write_duration(1ms);
            seed.write_values(send, net::traffic_class::stream)
                .write_sized_bytes(byte_vector(net::fast_path_payload_size));
        }
    }
    return seeds;
}

}  // namespace

const target frames_target{"frames", run_frames, make_frame_seeds};

}  // namespace systole::fuzz
