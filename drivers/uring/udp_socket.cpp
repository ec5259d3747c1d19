#include "drivers/uring/udp_socket.hpp"

#include <linux/net_tstamp.h>
#include <linux/sock_diag.h>

#include <thread>

#include "engine/time/time.hpp"

namespace systole::drivers {
namespace {

/// Without CAP_NET_ADMIN, `privileged_option` fails and the kernel limits `size` to rmem_max or wmem_max.
void enlarge_buffer(const os::descriptor& socket, int privileged_option, int option, int size) {
    if (setsockopt(socket.get(), SOL_SOCKET, privileged_option, &size, sizeof size) < 0)
        set_option(socket, SOL_SOCKET, option, size);
}

std::array<std::uint32_t, SK_MEMINFO_VARS> get_socket_meminfo(const os::descriptor& socket) noexcept {
    std::array<std::uint32_t, SK_MEMINFO_VARS> meminfo{};
    socklen_t size = sizeof meminfo;
    getsockopt(socket.get(), SOL_SOCKET, SO_MEMINFO, meminfo.data(), &size);
    return meminfo;
}

}  // namespace

os::descriptor open_udp_socket(int family, bool is_shared) {
    constexpr int tos_network_control = 0xc0;  // DSCP CS6
    os::descriptor socket{
        os::check_syscall(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot open a UDP socket")};
    set_option(socket, SOL_SOCKET, SO_REUSEPORT, int{is_shared});
    set_option(socket, IPPROTO_IP, IP_TOS, tos_network_control);
    if (family == AF_INET6) {
        set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, tos_network_control);
    }
    enlarge_buffer(socket, SO_SNDBUFFORCE, SO_SNDBUF, send_buffer_size);
    return socket;
}

os::descriptor open_single_family_socket(int family, bool is_shared) {
    os::descriptor socket = open_udp_socket(family, is_shared);
    if (family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    return socket;
}

// Offsets are relative to the UDP payload. A load beyond its end selects the first socket.
void attach_steering_program(const os::descriptor& socket, const net::steering_rule& rule, int family,
                             std::size_t shard_count) {
    const auto source_address_tail_offset =
        static_cast<std::uint32_t>(SKF_NET_OFF + (family == AF_INET ? 12 : 20));
    auto program = std::to_array<sock_filter>({
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(rule.get_key_offset())),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, source_address_tail_offset),
        BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, net::steering_rule::address_hash_multiplier),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 16),
        BPF_STMT(BPF_JMP | BPF_JA, 2),
        // A rule without the source fallback has only these last four instructions.
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, rule.selector_offset),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, rule.selector_mask),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, static_cast<std::uint32_t>(shard_count)),
        BPF_STMT(BPF_RET | BPF_A, 0),
    });
    attach_program(socket, SO_ATTACH_REUSEPORT_CBPF,
                   std::span{program}.last(rule.has_source_fallback ? program.size() : 4));
}

// Retries EADDRINUSE for 1 s, because the io_uring of a killed daemon holds the port for some milliseconds.
void bind_socket(const os::descriptor& socket, const socket_address& address, std::string_view config_key) {
    for (const instant deadline = monotonic_now() + 1s;
         bind(socket.get(), &address.generic, address.size()) < 0;) {
        const int error = errno;
        if (error != EADDRINUSE || monotonic_now() > deadline) {
            const std::string hint =
                error == EADDRINUSE      ? fmt::format("stop what uses it, or change `{}`", config_key)
                : error == EADDRNOTAVAIL ? fmt::format("set `{}` to one of this host's addresses", config_key)
                                         : fmt::format("check `{}`", config_key);
            throw std::runtime_error{fmt::format("cannot listen on {}: {}; {}",
                                                 to_text(address.to_endpoint()), strerror(error), hint)};
        }
        std::this_thread::sleep_for(2ms);
    }
}

// Hardware timestamps are requested but not enabled with SIOCSHWTSTAMP: that setting is device-wide, and a
// PTP daemon may own it.
void configure_rx_socket(const os::descriptor& socket) {
    set_option(socket, SOL_SOCKET, SO_TIMESTAMPING,
               SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_HARDWARE |
                   SOF_TIMESTAMPING_RAW_HARDWARE);
    enlarge_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF, receive_buffer_size);
}

std::size_t get_socket_queue_depth(const os::descriptor& socket) noexcept {
    constexpr std::size_t min_packet_truesize = 512;
    return get_socket_meminfo(socket)[SK_MEMINFO_RCVBUF] / min_packet_truesize;
}

// SO_RXQ_OVFL reports the same count, but only with a later packet, which may never arrive.
std::uint64_t socket_drop_counter::update(const os::descriptor& socket) noexcept {
    const std::uint32_t kernel_count = get_socket_meminfo(socket)[SK_MEMINFO_DROPS];
    return total_count_ += kernel_count - std::exchange(last_kernel_count_, kernel_count);
}

}  // namespace systole::drivers
