#pragma once

#include <liburing.h>

#include <algorithm>
#include <array>

#include "drivers/uring/kernel_timestamps.hpp"
#include "drivers/uring/socket_address.hpp"

namespace systole::drivers {

/// A provided buffer, as a multishot recvmsg fills it: a header, the source address, the control messages
/// and the payload. The sizes in the request's msghdr fix the offsets.
struct alignas(64) receive_buffer {
    /// For the socket on the node's listen address, whose only control message is the timestamps.
    struct main_layout {
        static constexpr std::size_t control_size = CMSG_SPACE(sizeof(socket_timestamps));

        std::array<char, sizeof(cmsghdr)> timestamp_header;
        socket_timestamps timestamps;
        std::array<std::uint8_t, net::max_payload_size> payload;
    };

    /// For `listener_sockets`, which also report the destination address and the TTL.
    struct listener_layout {
        static constexpr std::size_t control_size =
            main_layout::control_size + CMSG_SPACE(sizeof(in6_pktinfo)) + CMSG_SPACE(sizeof(int));

        std::array<std::uint8_t, control_size> control;
        std::array<std::uint8_t, sizeof(main_layout) - control_size> payload;
    };

    io_uring_recvmsg_out header;
    union {
        socket_address source;
        std::array<char, 32> source_storage;  // aligns the control messages
    };
    union {
        main_layout main;
        listener_layout listener;
    };

    /// Parses `main` into `out`, except for its timestamp, and returns the raw timestamps.
    socket_timestamps parse_main(net::rx_datagram& out) const noexcept {
        out = {.from = source.to_endpoint()};
        if ((header.flags & MSG_TRUNC) != 0) {
            out.error = net::drop_reason::malformed;
        } else {
            out.payload = {main.payload.data(), header.payloadlen};
        }
        return header.controllen == main_layout::control_size ? main.timestamps : socket_timestamps{};
    }

    /// Parses `listener` likewise, for a socket on `port`. A truncated payload is accepted, because a
    /// sender may pad its packets to the path MTU.
    socket_timestamps parse_listener(std::uint16_t port, net::rx_datagram& out) noexcept {
        out = {.payload = {listener.payload.data(),
                           std::min<std::size_t>(header.payloadlen, listener.payload.size())},
               .from = source.to_endpoint(),
               .to = {.port = port}};
        socket_timestamps timestamps{};
        msghdr message{.msg_control = listener.control.data(), .msg_controllen = header.controllen};
        for (cmsghdr* entry = CMSG_FIRSTHDR(&message); entry != nullptr;
             entry = CMSG_NXTHDR(&message, entry)) {
            const auto has_type = [&](int level, int type) {
                return entry->cmsg_level == level && entry->cmsg_type == type;
            };
            if (has_type(SOL_SOCKET, SO_TIMESTAMPING)) {
                timestamps = net::load<socket_timestamps>(CMSG_DATA(entry));
            } else if (has_type(IPPROTO_IP, IP_TTL) || has_type(IPPROTO_IPV6, IPV6_HOPLIMIT)) {
                out.ttl = static_cast<std::uint8_t>(net::load<int>(CMSG_DATA(entry)));
            } else if (has_type(IPPROTO_IP, IP_PKTINFO)) {
                const auto packet_info = net::load<in_pktinfo>(CMSG_DATA(entry));
                out.to.address = net::ip_address::from_v4(packet_info.ipi_addr.s_addr);
                out.ifindex = static_cast<std::uint32_t>(packet_info.ipi_ifindex);
            } else if (has_type(IPPROTO_IPV6, IPV6_PKTINFO)) {
                const auto packet_info = net::load<in6_pktinfo>(CMSG_DATA(entry));
                out.to.address = std::bit_cast<net::ip_address>(packet_info.ipi6_addr);
                out.ifindex = packet_info.ipi6_ifindex;
            }
        }
        return timestamps;
    }
};

static_assert(offsetof(receive_buffer, main) ==
              sizeof(io_uring_recvmsg_out) + sizeof(receive_buffer::source_storage));
static_assert(offsetof(receive_buffer::main_layout, payload) == receive_buffer::main_layout::control_size);

}  // namespace systole::drivers
