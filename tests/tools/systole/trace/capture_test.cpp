#include <pcap/dlt.h>

#include <filesystem>

#include "engine/net/frame.hpp"
#include "engine/protocols/bfd/codec.hpp"
#include "engine/protocols/native/codec.hpp"
#include "tests/tools/systole/trace/trace_file.hpp"

#include <rapidcheck/gtest.h>

namespace systole::trace {
namespace {

using namespace std::string_literals;

/// Builds a pcap file with nanosecond timestamps.
struct capture_file {
    explicit capture_file(std::uint32_t link_type) {
        append_words({0xa1b23c4d, 0x0004'0002, 0, 0, 65'535, link_type});
    }

    void add_packet(duration arrival_time, const std::string& frame) {
        const auto size = static_cast<std::uint32_t>(frame.size());
        append_words({1'800'000'000, static_cast<std::uint32_t>(arrival_time.count()), size, size});
        contents += frame;
    }

    void append_words(std::initializer_list<std::uint32_t> words) {
        contents.append(reinterpret_cast<const char*>(words.begin()), 4 * words.size());
    }

    std::string contents;
};

std::string make_ipv4_heartbeat(std::uint32_t sequence, const char* from = "198.18.0.2",
                                std::uint64_t incarnation = 1) {
    net::tx_datagram datagram{.to = net::parse_endpoint("198.18.0.1")};
    native::stream_message{
        native::stream_token::make(0, 5, 99), native::message_type::heartbeat, sequence, 10ms, 0us,
        native::incarnation_id{incarnation}}
        .encode(datagram);
    std::array<std::uint8_t, 128> frame{};
    const std::size_t size = write_udp(frame.data(), {{}, net::parse_endpoint(from)}, {}, datagram);
    return {frame.begin() + net::ethernet_header_size, frame.begin() + size};
}

TEST(capture, parses_heartbeats_for_each_link_type) {
    const std::string addresses(12, 'x');
    for (const auto& [link_type, header] : {std::pair{DLT_EN10MB, addresses + "\x08\0"s},
                                            {DLT_EN10MB, addresses + "\x88\xa8\0\1\x81\0\0\2\x08\0"s},
                                            {DLT_LINUX_SLL, addresses + "xx\x08\0"s},
                                            {DLT_LINUX_SLL2, "\x08\0xxxxxx"s + addresses},
                                            {DLT_IPV4, ""}}) {
        capture_file pcap{static_cast<std::uint32_t>(link_type)};
        pcap.add_packet(0ms, header + make_ipv4_heartbeat(UINT32_MAX));
        pcap.add_packet(1ms, "something else entirely");
        pcap.add_packet(20'000'001ns, header + make_ipv4_heartbeat(1));
        pcap.add_packet(21ms, header + make_ipv4_heartbeat(0));
        pcap.add_packet(90ms, header + make_ipv4_heartbeat(0, "198.18.0.2", 2));
        EXPECT_EQ(format_gaps(pcap.contents), "first 20.000001/2 first ") << link_type;
    }
}

TEST(capture, distinguishes_ipv4_and_ipv6_senders) {
    const auto make_ipv6_heartbeat = [](std::uint32_t sequence) {
        const auto address = net::parse_address("2001:db8::2").octets;
        return "\x60\0\0\0\0\x30\x11\xff"s + std::string{address.begin(), address.end()} +
               std::string(16, '\1') + make_ipv4_heartbeat(sequence).substr(net::ipv4_header_size);
    };
    capture_file pcap{101};  // raw IP
    for (const std::uint32_t sequence : {1, 2}) {
        pcap.add_packet(sequence * 30ms, make_ipv4_heartbeat(sequence, "198.18.0.2"));
        pcap.add_packet(sequence * 31ms, make_ipv4_heartbeat(sequence, "198.18.0.22"));
        pcap.add_packet(sequence * 32ms, make_ipv6_heartbeat(sequence));
    }
    EXPECT_EQ(format_gaps(pcap.contents, "198.18.0.2"), "first 30 ");
    EXPECT_EQ(format_gaps(pcap.contents, "2001:db8::2"), "first 32 ");
    EXPECT_THAT(get_read_error(pcap.contents),
                HasSubstr("packet 2: the trace holds several peers, such as "
                          "\"198.18.0.2 port 7380 to 198.18.0.1 stream 0.5\""));
}

TEST(capture, error_reports_the_packet_number) {
    capture_file pcap{DLT_IPV4};
    EXPECT_THAT(get_read_error(pcap.contents), HasSubstr("without a heartbeat"));
    pcap.add_packet(0ms, make_ipv4_heartbeat(1));
    pcap.add_packet(10ms, make_ipv4_heartbeat(2).substr(0, 50));
    EXPECT_THAT(get_read_error(pcap.contents), HasSubstr("packet 2: the heartbeat is truncated"));
    pcap.contents.pop_back();
    EXPECT_THAT(get_read_error(pcap.contents), HasSubstr("packet 2: truncated"));
}

/// A packet from 198.18.0.2 to 198.18.0.1, or the reverse, with Desired Min TX 10 ms and Required Min RX 50
/// ms.
std::string make_bfd_packet(bfd::state state, std::uint32_t discriminator = 7, bool is_final = false,
                            bool is_reversed = false) {
    const auto [from, to] =
        is_reversed ? std::pair{"198.18.0.1", "198.18.0.2"} : std::pair{"198.18.0.2", "198.18.0.1"};
    net::tx_datagram datagram{net::parse_endpoint(to, bfd::single_hop_port), bfd::control_packet::size};
    encode(bfd::control_packet{{discriminator, 10ms, 50ms, state, {}, 3}, 9, false, is_final},
           datagram.data.data());
    std::array<std::uint8_t, 128> frame{};
    const std::size_t size = write_udp(frame.data(), {{}, net::parse_endpoint(from)}, {}, datagram);
    return {frame.begin() + net::ethernet_header_size, frame.begin() + size};
}

TEST(capture, reads_bfd_up_packets_with_the_negotiated_interval) {
    using enum bfd::state;
    capture_file pcap{DLT_IPV4};
    pcap.add_packet(0ms, make_bfd_packet(init, 9, false, true));
    EXPECT_THAT(get_read_error(pcap.contents), HasSubstr("none of a session that is Up"));
    for (duration arrival_time{};
         const std::string& packet :
         {make_bfd_packet(up), make_bfd_packet(up), make_bfd_packet(up, 7, true), make_bfd_packet(up),
          make_bfd_packet(up), make_bfd_packet(down), make_bfd_packet(up), make_bfd_packet(admin_down),
          make_bfd_packet(down), make_bfd_packet(up), make_bfd_packet(up, 8)}) {
        pcap.add_packet(arrival_time += 40ms, packet);
    }
    EXPECT_EQ(format_gaps(pcap.contents), "first 40 40(blind) 40(blind) 40 80(blind) first first ");
    EXPECT_EQ(read_trace(trace_file{pcap.contents}.get_source(), [](auto) {}).first_announced_interval, 50ms);
    pcap.add_packet(900ms, make_bfd_packet(up).substr(0, 40));
    EXPECT_THAT(get_read_error(pcap.contents), HasSubstr("packet 13: the BFD packet is truncated"));
}

TEST(capture, reads_third_party_bfd_captures_or_reports_an_error) {
    const std::filesystem::path input_directory = "../shared/captures";
    if (!exists(input_directory)) GTEST_SKIP() << input_directory << " is absent";
    const auto read_shared_capture = [&](const char* name, const char* peer = "") {
        return read_trace({input_directory / name, peer}, [](auto) {});
    };
    EXPECT_EQ(read_shared_capture("bfd-multihop.pcap", "161.1.12.1").heartbeat_count, 16U);
    EXPECT_EQ(read_shared_capture("bfd-multihop.pcap", "101.0.0.1").first_announced_interval, 400ms)
        << "the other end's receive interval";
    EXPECT_EQ(read_shared_capture("bfd_source_port_49152.pcap").first_announced_interval, 100ms);
    for (const auto& error_case : {std::pair{"bfd-multihop.pcap", "several peers"},
                                   {"bfd-raw-auth-sha1.pcap", "none of a session that is Up"},
                                   {"bfd-raw-auth-simple.pcap", "none of a session that is Up"},
                                   {"bfd-sbfd.pcap", "Seamless BFD"}}) {
        EXPECT_THAT(test::get_error_message([&] { read_shared_capture(error_case.first); }),
                    HasSubstr(error_case.second));
    }
}

RC_GTEST_PROP(capture, rejects_truncated_frames, ()) {
    const std::string frame = std::string(12, 'x') + "\x81\0\0\2\x08\0"s + make_ipv4_heartbeat(1);
    capture_file pcap{DLT_EN10MB};
    pcap.add_packet(0ms,
                    frame.substr(0, *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, frame.size()))));
    RC_ASSERT(get_read_error(pcap.contents).find("packet 1:") != std::string::npos);
}

}  // namespace
}  // namespace systole::trace
