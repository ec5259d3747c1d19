// BFD sessions over `ip_stack`.
#include <pcap/pcap.h>

#include <filesystem>

#include "drivers/ip_stack/ip_stack.hpp"
#include "engine/net/arp.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "tests/engine/protocols/bfd/packets.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using drivers::ip_stack;
using net::parse_address;

struct bfd_over_ip_stack : testing::Test {
    static ip_stack make_stack(std::uint8_t host, const char* listen,
                               const std::vector<net::ip_address>& bfd_addresses) {
        ip_stack stack{{{2, 0, 0, 0, 0, host}, net::parse_endpoint(listen)},
                       {.gateway = parse_address("198.18.0.254")},
                       16,
                       protocol_transports};
        for (const net::ip_address& address : bfd_addresses)
            stack.open_listeners(std::array{net::endpoint{address, bfd::single_hop_port}});
        return stack;
    }

    void forward_control_frames(ip_stack& from, ip_stack& to) {
        while (from.has_control_frames())
            to.receive_frame({frame.data(), from.write_control_frame(frame.data())}, received, now);
    }

    std::size_t write_bfd_frame(const char* from, const char* to, std::uint16_t port) {
        net::tx_datagram datagram{
            {parse_address(to), port}, bfd::control_packet::size, net::traffic_class::stream};
        encode(make_packet(bfd::state::up, 5), datagram.data.data());
        datagram.set_source({{parse_address(from), 50'000}});
        node.prepare_tx_burst({&datagram, 1});
        return node.write_frame(datagram, frame.data(), now);
    }

    ip_stack node = make_stack(1, "198.18.0.1", {parse_address("192.0.2.1"), parse_address("fe80::1")});
    ip_stack router = make_stack(2, "198.18.0.254", {parse_address("192.0.2.2"), parse_address("fe80::2")});
    std::array<std::uint8_t, 256> frame{};
    net::rx_datagram received;
    instant now{1s};
};

TEST_F(bfd_over_ip_stack, rfc5881_s4_s5_a_session_sends_from_its_address_and_port_with_ttl_255) {
    for (const auto& [from, to] : {std::pair{"192.0.2.1", "192.0.2.2"}, {"fe80::1", "fe80::2"}}) {
        EXPECT_EQ(write_bfd_frame(from, to, bfd::single_hop_port), 0U);
        forward_control_frames(node, router);
        forward_control_frames(router, node);
        ASSERT_TRUE(router.receive_frame({frame.data(), write_bfd_frame(from, to, bfd::single_hop_port)},
                                         received, now));
        EXPECT_EQ(decode_packet(received.payload), make_packet(bfd::state::up, 5));
        EXPECT_EQ(received.from, (net::endpoint{parse_address(from), 50'000}));
        EXPECT_EQ(received.to, (net::endpoint{parse_address(to), bfd::single_hop_port}));
        EXPECT_EQ(received.ttl, 255);
    }
}

TEST_F(bfd_over_ip_stack, announces_an_address_that_is_added_at_run_time_but_not_a_known_one) {
    const net::endpoint added{parse_address("192.0.2.7"), bfd::single_hop_port};
    const auto count_announcements = [&] {
        int count = 0;
        for (int second = 0; second < 10; ++second) {
            for (node.update_link_state(true, now += 1s); node.has_control_frames();) {
                const auto message =
                    net::arp_message::read({frame.data(), node.write_control_frame(frame.data())});
                count += message && message->sender == added.address;
            }
        }
        return count;
    };
    EXPECT_EQ(count_announcements(), 0);
    for (const int expected_count : {3, 0}) {
        node.open_listeners({&added, 1});
        EXPECT_EQ(count_announcements(), expected_count);
    }
}

TEST_F(bfd_over_ip_stack, follows_a_neighbours_new_mac_at_once) {
    for (const std::uint8_t host : {2, 3}) {
        ip_stack replacement_router = make_stack(host, "198.18.0.254", {});
        write_bfd_frame("198.18.0.1", "198.18.0.254", bfd::single_hop_port);
        replacement_router.update_link_state(true, now);
        forward_control_frames(replacement_router, node);
        now += 1us;
        ASSERT_GT(write_bfd_frame("198.18.0.1", "198.18.0.254", bfd::single_hop_port), 0U);
        EXPECT_EQ(frame[5], host);
    }
}

TEST_F(bfd_over_ip_stack, rfc5881_s6_only_multihop_goes_through_the_gateway) {
    for (const auto& [port, expected_target] :
         {std::pair{bfd::single_hop_port, "203.0.113.9"}, {bfd::multihop_port, "198.18.0.254"}}) {
        write_bfd_frame("192.0.2.1", "203.0.113.9", port);
        const std::size_t size = node.write_control_frame(frame.data());
        EXPECT_EQ(net::arp_message::read({frame.data(), size}).value().target,
                  parse_address(expected_target));
    }
}

TEST_F(bfd_over_ip_stack, a_heartbeat_after_a_bfd_packet_is_not_classified_as_bfd) {
    for (const std::uint8_t size : {std::uint8_t{net::fast_path_payload_size}, std::uint8_t{9}}) {
        received.to.port = bfd::single_hop_port;
        const net::tx_datagram datagram{make_address(1), size};
        node.receive_frame({frame.data(), write_udp(frame.data(), {{}, make_address(2)}, {}, datagram)},
                           received, now);
        EXPECT_TRUE(received.error == drop_reason::none && !bfd::is_control_port(received.to.port));
    }
}

/// Captures of other BFD implementations from tcpdump's test suite. They are not in the repository.
struct bfd_captures : testing::Test, cluster {
    void SetUp() override {
        if (!exists(capture_directory)) GTEST_SKIP() << capture_directory << " is absent";
    }

    /// Returns the BFD packets that a stack with `local_address` on `vlan` accepts from the capture `file`.
    std::vector<sim::packet> read_capture(const char* file, const char* local_address,
                                          std::uint16_t vlan = 0) {
        std::array<char, PCAP_ERRBUF_SIZE> error{};
        const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture{
            pcap_open_offline((capture_directory / file).c_str(), error.data()), pcap_close};
        ip_stack stack{{{}, make_address(1)}, {.vlan = vlan}, 1, protocol_transports};
        stack.open_listeners(std::array{net::endpoint{parse_address(local_address), bfd::single_hop_port}});
        std::vector<sim::packet> packets;
        rejected_count = 0;
        pcap_pkthdr header{};
        while (const std::uint8_t* const frame = pcap_next(capture.get(), &header)) {
            net::rx_datagram received;
            stack.receive_frame({frame, header.caplen}, received, {});
            rejected_count += received.error == drop_reason::not_for_us;
            if (received.error == drop_reason::none)
                packets.push_back({received.from,
                                   received.to,
                                   {received.payload.begin(), received.payload.end()},
                                   received.ttl});
        }
        return packets;
    }

    /// Starts a node with a session to the sender of `packets`, and delivers them to it.
    host& start_node_with_packets(std::vector<sim::packet> packets, bfd::auth_type type,
                                  std::uint8_t min_ttl) {
        const sim::packet& first_packet = packets.at(0);
        const bfd_settings session{
            {.remote = {first_packet.from.address, first_packet.to.port}, .min_ttl = min_ttl},
            {to_microseconds(1s), to_microseconds(1s), 3},
            false,
            std::make_shared<bfd::authentication>(bfd::authentication{type, {make_key(2, "secret")}})};
        if (node != nullptr) kill_host(*node);
        node = &start_host({{first_packet.to.address, net::default_port},
                            swarm_cluster::make_identity_table("a"),
                            {make_bfd_peer("r", session)}});
        for (const sim::packet& packet : packets) net.inject(packet);
        run_for(1ms);
        return *node;
    }

    std::filesystem::path capture_directory = "../shared/captures";
    std::size_t rejected_count = 0;
    host* node = nullptr;
};

TEST_F(bfd_captures, plain_sessions_decode) {
    const auto single_hop_packets = read_capture("bfd-multihop.pcap", "161.1.12.12");
    ASSERT_EQ(single_hop_packets.size(), 16U);
    for (const sim::packet& packet : single_hop_packets) {
        EXPECT_EQ(decode_packet(packet.payload),
                  (bfd::control_packet{
                      {0x7429abf9, to_microseconds(300ms), to_microseconds(300ms), bfd::state::up, {}, 3},
                      0xd43a40c1}));
    }
    const auto multihop_packets = read_capture("bfd-multihop.pcap", "101.0.0.1");
    ASSERT_EQ(multihop_packets.size(), 12U);
    EXPECT_TRUE(multihop_packets[0].to.port == bfd::multihop_port &&
                decode_packet(multihop_packets[0].payload).sender.desired_min_tx_interval == 400ms);
    const auto vlan_packets = read_capture("bfd_source_port_49152.pcap", "11.11.11.1", 11);
    EXPECT_EQ(decode_packet(vlan_packets.at(0).payload),
              (bfd::control_packet{
                  {0x80000001, to_microseconds(100ms), to_microseconds(100ms), bfd::state::up, {}, 3},
                  0x80000001}));
}

TEST_F(bfd_captures, ttl_10_is_rejected_and_with_min_ttl_10_only_the_password_capture_verifies) {
    const auto password_packets = read_capture("bfd-raw-auth-simple.pcap", "192.0.0.1");
    EXPECT_EQ(start_node_with_packets(password_packets, bfd::auth_type::simple, 255)
                  .get_drop_count(drop_reason::bad_ttl),
              15U);
    EXPECT_EQ(start_node_with_packets(password_packets, bfd::auth_type::simple, 10)
                  .get_counters()
                  .heartbeat_count.get(),
              15U);
    const auto sha1_packets = read_capture("bfd-raw-auth-sha1.pcap", "192.0.0.1");
    EXPECT_EQ(start_node_with_packets(sha1_packets, bfd::auth_type::meticulous_sha1, 255)
                  .get_drop_count(drop_reason::bad_ttl),
              25U);
    EXPECT_EQ(start_node_with_packets(sha1_packets, bfd::auth_type::meticulous_sha1, 10)
                  .get_drop_count(drop_reason::bad_mac),
              25U);
}

TEST_F(bfd_captures, seamless_bfd_is_not_for_us) {
    for (const char* const local_address : {"1.0.0.1", "2000:0:0:40::1"})
        EXPECT_TRUE(read_capture("bfd-sbfd.pcap", local_address).empty() && rejected_count == 20);
}

}  // namespace
}  // namespace systole::test
