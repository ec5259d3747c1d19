#pragma once

#include <fmt/core.h>
#include <linux/filter.h>

#include <span>

#include "drivers/uring/socket_address.hpp"
#include "engine/net/listener.hpp"
#include "engine/os/descriptor.hpp"

// UDP socket setup shared by all transports. Functions that are not noexcept throw std::runtime_error.
namespace systole::drivers {

/// Requested socket buffer sizes. The receive buffer holds the packets that arrive while its shard is
/// stalled.
inline constexpr int receive_buffer_size = 16 << 20;
inline constexpr int send_buffer_size = 8 << 20;

template <class Value>
void set_option(const os::descriptor& socket, int level, int option, const Value& value) {
    os::check_syscall(setsockopt(socket.get(), level, option, &value, sizeof value),
                      fmt::format("setsockopt(level {}, option {}) failed", level, option));
}

inline void attach_program(const os::descriptor& socket, int option, std::span<sock_filter> program) {
    set_option(socket, SOL_SOCKET, option,
               sock_fprog{static_cast<std::uint16_t>(program.size()), program.data()});
}

/// An AF_INET6 socket is dual-stack. `is_shared` sets SO_REUSEPORT. Packets are sent with DSCP CS6.
os::descriptor open_udp_socket(int family, bool is_shared);

/// Like `open_udp_socket`, but an IPv6 socket carries no IPv4.
os::descriptor open_single_family_socket(int family, bool is_shared);

/// Attaches a classic BPF program that selects among the first `shard_count` sockets of the SO_REUSEPORT
/// group of `socket` by `rule`. `family` is that of the received packets; only the source fallback uses it.
void attach_steering_program(const os::descriptor& socket, const net::steering_rule& rule, int family,
                             std::size_t shard_count);

/// `config_key` is the configuration key that the error message tells the user to change.
void bind_socket(const os::descriptor& socket, const socket_address& address, std::string_view config_key);

/// Enables RX timestamps and enlarges the receive buffer.
void configure_rx_socket(const os::descriptor& socket);

/// Returns an upper bound on the number of packets in the receive buffer.
std::size_t get_socket_queue_depth(const os::descriptor& socket) noexcept;

/// Extends a socket's 32-bit drop counter to 64 bits. `update` returns the total since the socket was opened.
class socket_drop_counter {
public:
    std::uint64_t update(const os::descriptor& socket) noexcept;

private:
    std::uint32_t last_kernel_count_ = 0;
    std::uint64_t total_count_ = 0;
};

}  // namespace systole::drivers
