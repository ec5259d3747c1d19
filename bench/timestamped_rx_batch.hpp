#pragma once

#include <sys/socket.h>

#include <cassert>

#include "drivers/uring/socket_address.hpp"
#include "engine/net/datagram.hpp"
#include "engine/os/descriptor.hpp"

namespace systole::bench {

/// Buffers for one recvmmsg() of timestamped datagrams. The reference implementations receive with it.
class timestamped_rx_batch {
public:
    static constexpr std::size_t size = 64;

    static os::descriptor open_socket() {
        os::descriptor udp_socket{os::check_syscall(socket(AF_INET, SOCK_DGRAM, 0), "socket")};
        const int enable = 1;
        const int buffer_size = 1 << 24;
        os::check_syscall(setsockopt(udp_socket.get(), SOL_SOCKET, SO_TIMESTAMPNS, &enable, sizeof enable),
                          "setsockopt");
        for (const int option : {SO_RCVBUF, SO_RCVBUFFORCE})  // SO_RCVBUFFORCE fails without CAP_NET_ADMIN
            setsockopt(udp_socket.get(), SOL_SOCKET, option, &buffer_size, sizeof buffer_size);
        return udp_socket;
    }

    timestamped_rx_batch() {
        for (std::size_t index = 0; slot & entry : slots_) {
            entry.io_vector = {entry.payload.data(), entry.payload.size()};
            headers_[index++] = {{&entry.source, sizeof entry.source, &entry.io_vector, 1, &entry.control,
                                  sizeof entry.control}};
        }
    }
    timestamped_rx_batch(const timestamped_rx_batch&) = delete;
    timestamped_rx_batch& operator=(const timestamped_rx_batch&) = delete;

    /// Receives up to `size` datagrams without blocking, and returns their count.
    std::size_t receive(int socket) noexcept {
        return static_cast<std::size_t>(
            std::max(recvmmsg(socket, headers_.data(), size, MSG_DONTWAIT, nullptr), 0));
    }

    [[nodiscard]] net::bytes get_payload(std::size_t index) const noexcept {
        assert(index < size);
        return {slots_[index].payload.data(), headers_[index].msg_len};
    }
    [[nodiscard]] duration get_timestamp(std::size_t index) const noexcept {
        assert(index < size);
        return from_timespec(slots_[index].control.timestamp);
    }

private:
    struct slot {
        std::array<std::uint8_t, net::max_payload_size> payload;
        struct {
            std::array<char, sizeof(cmsghdr)> header;
            timespec timestamp;
        } control;
        drivers::socket_address source;
        iovec io_vector;
    };
    static_assert(sizeof(slot::control) == CMSG_SPACE(sizeof(timespec)));

    std::array<slot, size> slots_;
    std::array<mmsghdr, size> headers_;
};

}  // namespace systole::bench
