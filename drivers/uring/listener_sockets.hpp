#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "drivers/uring/udp_socket.hpp"
#include "engine/net/listener.hpp"

namespace systole::drivers {

/// The receiving sockets on the transports' own ports, for all shards.
///
/// A port is bound only to the sessions' local addresses, so that another program can use it on the host's
/// other addresses. It is bound to the wildcard address once a session has a wildcard or link-local address,
/// or there are more than `max_bound_addresses`. Sockets that are already bound stay open beside the
/// wildcard one, and the kernel still prefers them, so no datagram is lost or reordered.
///
/// The list is append-only. The control thread fills entries and then releases the count; poll threads
/// acquire the count and read only the entries below it.
class listener_sockets {
public:
    static constexpr std::size_t max_bound_addresses = 8;  ///< for each port and address family
    static constexpr std::size_t max_listener_count = 62;

    struct listener {
        net::endpoint local_endpoint;
        std::vector<os::descriptor> sockets;  ///< indexed by shard; an SO_REUSEPORT group if several
    };

    listener_sockets(std::span<const net::transport> transports, std::size_t shard_count)
        : transports_{transports}, shard_count_{shard_count} {}

    /// Control thread. Binds and returns the listeners that `local_endpoints` need in addition to the
    /// published ones. Throws std::runtime_error with the cause and the fix.
    [[nodiscard]] std::vector<listener> open_missing(std::span<const net::endpoint> local_endpoints) const;

    /// Control thread. `new_listeners` is the result of the last `open_missing`.
    void publish(std::vector<listener> new_listeners) noexcept;

    /// Any thread.
    [[nodiscard]] std::span<const listener> get_published() const noexcept {
        return {listeners_.data(), listener_count_.load(std::memory_order_acquire)};
    }

private:
    [[nodiscard]] listener open_listener(const net::endpoint& local_endpoint, const net::steering_rule& rule,
                                         bool should_reuse_address) const;

    net::transport_table transports_;
    std::size_t shard_count_;
    std::atomic<std::size_t> listener_count_ = 0;
    std::array<listener, max_listener_count> listeners_;
};

}  // namespace systole::drivers
