#pragma once

#include <algorithm>
#include <utility>

#include "engine/detect/prefetch.hpp"
#include "engine/net/datagram.hpp"
#include "engine/net/ip.hpp"
#include "engine/os/mapping.hpp"

namespace systole::drivers {

/// Caches the next hop's MAC address for each session that has a source of its own. It is direct-mapped by
/// `session_index`, so a lookup needs no hash and touches one cache line. For one thread at a time.
class session_route_cache {
public:
    explicit session_route_cache(std::size_t session_count) : entries_{std::bit_ceil(session_count)} {}

    /// Any thread.
    [[nodiscard]] std::size_t get_capacity() const noexcept { return entries_.size(); }

    [[nodiscard]] const net::mac_address* find(const net::tx_datagram& datagram, instant now) noexcept {
        if (std::exchange(is_invalidated_, false)) invalidation_time_ = now;
        const entry& route = get_entry(datagram);
        const bool is_valid = route.insert_time > std::max(invalidation_time_, now - lifetime);
        return is_valid && route.destination == datagram.to ? &route.next_hop : nullptr;
    }

    const net::mac_address* insert(const net::tx_datagram& datagram, const net::mac_address& next_hop,
                                   instant now) noexcept {
        return &(get_entry(datagram) = {datagram.to, next_hop, now}).next_hop;
    }

    void prefetch(const net::tx_datagram& datagram) const noexcept { prefetch_line(&get_entry(datagram)); }
    void invalidate_all() noexcept { is_invalidated_ = true; }

private:
    static constexpr duration lifetime = 1s;

    struct entry {
        net::endpoint destination;
        net::mac_address next_hop;
        instant insert_time;
    };

    [[nodiscard]] entry& get_entry(const net::tx_datagram& datagram) const noexcept {
        return entries_[datagram.session_index & (entries_.size() - 1)];
    }

    os::page_array<entry> entries_;
    instant invalidation_time_;
    bool is_invalidated_ = false;
};

}  // namespace systole::drivers
