#include "drivers/ip_stack/ip_stack.hpp"

#include <gtest/gtest.h>

#include "engine/net/arp.hpp"
#include "engine/net/icmp.hpp"

#include <rapidcheck/gtest.h>

namespace systole::drivers {
namespace {

using net::parse_address;
using net::parse_endpoint;
using net::tx_status;

struct ip_stack_arp : testing::Test {
    static constexpr net::mac_address remote_mac{2, 0, 0, 0, 0, 2};

    /// Returns the destination MAC address of a datagram to `address`, or nullopt if no frame is written.
    std::optional<net::mac_address> send_to(const char* address) {
        datagram = {parse_endpoint(address)};
        if (stack.write_frame(datagram, frame.data(), now) == 0) return std::nullopt;
        return net::load<net::mac_address>(frame.data());
    }

    void receive_arp(net::arp_message::operation opcode, const net::mac_address& mac, const char* sender,
                     const char* target) {
        const std::size_t size =
            net::arp_message{opcode, mac, parse_address(sender), {}, parse_address(target)}.write(
                frame.data());
        net::rx_datagram unused;
        EXPECT_FALSE(stack.receive_frame({frame.data(), size}, unused, now));
    }

    std::optional<net::arp_message> pop_arp_frame() {
        if (!stack.has_control_frames()) return std::nullopt;
        return net::arp_message::read({frame.data(), stack.write_control_frame(frame.data())});
    }

    ip_stack stack{
        {{2, 0, 0, 0, 0, 1}, parse_endpoint("198.18.0.1")}, {24, parse_address("198.18.0.254")}, 16};
    std::array<std::uint8_t, 256> frame{};
    net::tx_datagram datagram;
    instant now{1s};
};

using enum net::arp_message::operation;

TEST_F(ip_stack_arp, answers_for_its_own_address_only) {
    receive_arp(request, remote_mac, "198.18.0.2", "198.18.0.3");
    EXPECT_FALSE(pop_arp_frame());
    receive_arp(request, remote_mac, "198.18.0.2", "198.18.0.1");
    const auto response = pop_arp_frame().value();
    EXPECT_TRUE(response.opcode == reply && response.target_mac == remote_mac);
    EXPECT_EQ(send_to("198.18.0.2"), remote_mac);
}

TEST_F(ip_stack_arp, resolves_the_gateway_and_follows_its_new_mac) {
    EXPECT_FALSE(send_to("192.0.2.9"));
    EXPECT_EQ(datagram.status, tx_status::busy);
    EXPECT_EQ(pop_arp_frame().value().target, parse_address("198.18.0.254"));
    receive_arp(reply, remote_mac, "198.18.0.254", "198.18.0.1");
    EXPECT_EQ(send_to("192.0.2.9"), remote_mac);
    constexpr net::mac_address new_mac{2, 0, 0, 0, 0, 3};
    receive_arp(request, new_mac, "198.18.0.254", "198.18.0.254");
    EXPECT_EQ(send_to("192.0.2.9"), new_mac);
}

TEST_F(ip_stack_arp, a_request_to_a_host_that_never_answers_counts_as_sent) {
    send_to("198.18.0.7");
    EXPECT_TRUE(pop_arp_frame());  // not reported as sent, as if the TX queue were full
    now += 1s;
    send_to("198.18.0.7");
    EXPECT_EQ(datagram.status, tx_status::busy);
    EXPECT_TRUE(pop_arp_frame());
    stack.handle_control_frame_sent(now);
    now += 150ms;
    EXPECT_FALSE(send_to("198.18.0.7"));
    EXPECT_EQ(datagram.status, tx_status::sent);
}

TEST_F(ip_stack_arp, keeps_a_mac_while_refreshing_it_and_announces_itself_when_the_link_returns) {
    receive_arp(reply, remote_mac, "198.18.0.2", "198.18.0.1");
    now += 31s;
    EXPECT_EQ(send_to("198.18.0.2"), remote_mac);
    EXPECT_EQ(pop_arp_frame().value().target, parse_address("198.18.0.2"));
    for (int link_cycle = 0; link_cycle < 2; ++link_cycle) {
        int announcement_count = 0;
        for (int poll_index = 0; poll_index < 100; ++poll_index) {
            stack.update_link_state(poll_index > 10, now += 100ms);
            if (const auto announcement = pop_arp_frame())
                announcement_count += announcement->target == announcement->sender;
        }
        EXPECT_EQ(announcement_count, 3);
    }
}

using frame_bytes = std::vector<std::uint8_t>;

/// Two directly connected stacks.
struct stack_pair {
    stack_pair(bool is_v4, std::uint16_t vlan, std::uint16_t receiver_vlan)
        : sender_interface{{2, 0, 0, 0, 0, 1}, parse_endpoint(is_v4 ? "198.18.0.1" : "2001:db8::1")},
          receiver_interface{{2, 0, 0, 0, 0, 2}, parse_endpoint(is_v4 ? "198.18.0.2" : "2001:db8::2")},
          sender{sender_interface, {.vlan = vlan}, 1},
          receiver{receiver_interface, {.vlan = receiver_vlan}, 1} {}

    static frame_bytes build_frame(const auto& write) {
        frame_bytes frame(2048);
        frame.resize(write(frame.data()));
        return frame;
    }

    static frame_bytes pop_control_frame(ip_stack& stack) {
        return build_frame([&](std::uint8_t* frame) { return stack.write_control_frame(frame); });
    }

    /// Returns an empty frame if the receiver's address cannot be resolved.
    frame_bytes make_frame(const frame_bytes& payload) {
        net::tx_datagram datagram{receiver_interface.listen, static_cast<std::uint8_t>(payload.size())};
        std::ranges::copy(payload, datagram.data.begin());
        const auto write = [&](std::uint8_t* frame) { return sender.write_frame(datagram, frame, now); };
        build_frame(write);
        while (sender.has_control_frames()) receiver.receive_frame(pop_control_frame(sender), received, now);
        while (receiver.has_control_frames())
            sender.receive_frame(pop_control_frame(receiver), received, now);
        return build_frame(write);
    }

    net::drop_reason get_drop_reason(const frame_bytes& frame) {
        return receiver.receive_frame(frame, received, now) ? received.error : net::drop_reason::none;
    }

    net::local_interface sender_interface;
    net::local_interface receiver_interface;
    ip_stack sender;
    ip_stack receiver;
    net::rx_datagram received;
    instant now{1s};
};

RC_GTEST_PROP(ip_stack, resolves_and_carries_any_payload_in_either_family_tagged_or_not,
              (bool is_v4, bool is_tagged, bool is_fast_path_size, frame_bytes payload)) {
    const std::uint16_t vlan = is_tagged ? *rc::gen::inRange<std::uint16_t>(1, 4095) : 0;
    stack_pair link{is_v4, vlan, vlan};
    if (is_fast_path_size) payload.resize(net::fast_path_payload_size);
    const frame_bytes frame = link.make_frame(payload);
    RC_ASSERT(net::read_vlan_id(frame) == vlan);
    RC_ASSERT(link.get_drop_reason(frame) == net::drop_reason::none);
    RC_ASSERT(std::ranges::equal(link.received.payload, payload) &&
              link.received.from == link.sender_interface.listen);

    stack_pair mismatched_vlans{is_v4, vlan, static_cast<std::uint16_t>(vlan ^ 1)};
    RC_ASSERT(mismatched_vlans.make_frame(payload).empty() &&
              mismatched_vlans.get_drop_reason(frame) == net::drop_reason::not_for_us);
    for (auto end = frame.begin(); end != frame.end(); ++end)
        RC_ASSERT(link.get_drop_reason({frame.begin(), end}) != net::drop_reason::none);
}

TEST(ip_stack, uses_checksum_offload_when_available) {
    for (const bool is_v4 : {true, false}) {
        stack_pair link{is_v4, 0, 0};
        const net::tx_datagram datagram{.to = link.receiver_interface.listen, .size = 3, .data = {1, 2, 3}};
        const auto write = [&](std::uint8_t* frame) {
            return write_udp(frame, link.sender_interface, link.receiver_interface.mac, datagram);
        };
        const frame_bytes software_checksum_frame = stack_pair::build_frame(write);
        link.sender_interface.has_checksum_offload = true;
        frame_bytes frame = stack_pair::build_frame(write);
        EXPECT_NE(frame, software_checksum_frame);
        std::uint8_t* const udp = &frame[frame.size() - 11];
        net::store(udp + 6, net::finalize_checksum(net::compute_ones_complement_sum(udp, 11)));
        EXPECT_EQ(frame, software_checksum_frame);

        frame.back() ^= 1;
        EXPECT_EQ(link.get_drop_reason(frame), net::drop_reason::bad_checksum);
        EXPECT_TRUE(link.receiver.receive_frame(frame, link.received, link.now, true) &&
                    link.received.error == net::drop_reason::none);
    }
}

TEST(ip_stack, ignores_routed_or_corrupted_ndp_messages) {
    stack_pair link{false, 0, 0};
    const net::icmp::ndp_message solicitation{net::icmp::type::neighbour_solicitation, 0,
                                              link.receiver_interface.listen.address,
                                              link.sender_interface.mac};
    const frame_bytes original = stack_pair::build_frame([&](std::uint8_t* frame) {
        return solicitation.write(frame, link.sender_interface, solicitation.target,
                                  link.receiver_interface.mac);
    });
    constexpr std::size_t length_offset = net::ethernet_header_size + 4;
    for (std::size_t bit = length_offset * 8; bit < original.size() * 8; ++bit) {
        frame_bytes corrupted = original;
        corrupted[bit / 8] ^= 1 << bit % 8;
        link.get_drop_reason(corrupted);
        ASSERT_FALSE(link.receiver.has_control_frames()) << bit;
    }
    link.get_drop_reason(original);
    EXPECT_TRUE(link.receiver.has_control_frames());
}

TEST(ip_stack, limits_echo_replies_to_1000_per_second) {
    stack_pair link{true, 0, 0};
    const frame_bytes ping = stack_pair::build_frame([&](std::uint8_t* frame) {
        const net::ip_header ip{link.sender_interface.listen.address, link.receiver_interface.listen.address,
                                net::protocol_icmp};
        return net::icmp::finalize_message(
            frame, ip, net::icmp::type::echo_request_v4,
            {ip.write(frame, link.receiver_interface.mac, link.sender_interface.mac, 64), 64});
    });
    int reply_count = 0;
    for (int sent_count = 0; sent_count < 10'000; ++sent_count, link.now += 100us) {
        link.get_drop_reason(ping);
        for (; link.receiver.has_control_frames(); ++reply_count)
            stack_pair::pop_control_frame(link.receiver);
    }
    EXPECT_NEAR(reply_count, 1025, 26);
}

}  // namespace
}  // namespace systole::drivers
