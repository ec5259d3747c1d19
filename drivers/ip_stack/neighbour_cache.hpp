#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "engine/net/ip.hpp"
#include "engine/os/mapping.hpp"
#include "engine/time/time.hpp"

namespace systole::drivers {

struct neighbour {
    net::ip_address address;
    net::mac_address mac;
    bool is_resolved;
    instant next_solicit_time;   ///< when to send the next ARP request or neighbour solicitation
    instant first_solicit_time;  ///< while unresolved: when the first one was transmitted, or instant::max()
};

/// Maps on-link addresses to MAC addresses. Set-associative, so it never allocates after construction: a
/// full set evicts the entry with the earliest `next_solicit_time`. For one thread at a time.
class neighbour_cache {
public:
    /// `previous` is a smaller cache that this one replaces. Its entries migrate when they are looked up, so
    /// that growing neither repeats address resolution nor needs a rehash on the poll thread.
    explicit neighbour_cache(std::size_t host_count, std::shared_ptr<neighbour_cache> previous = nullptr)
        : entries_{std::bit_ceil(std::max<std::size_t>(host_count, 256)) * 2 + way_count},
          previous_{std::move(previous)} {}

    /// Any thread.
    [[nodiscard]] std::size_t get_capacity() const noexcept { return (entries_.size() - way_count) / 2; }

    /// Returns nullptr if `address` has no entry. The result is valid until the next lookup.
    [[nodiscard]] neighbour* find(const net::ip_address& address) noexcept {
        for (neighbour_cache* cache = this; cache != nullptr; cache = cache->previous_.get()) {
            for (neighbour& entry : cache->get_set(address)) {
                if (entry.address != address) continue;
                return cache == this ? &entry : &(get_victim(address) = std::exchange(entry, {}));
            }
        }
        return nullptr;
    }

    /// A new entry is unresolved, and due for a solicitation at `now`.
    neighbour& find_or_add(const net::ip_address& address, instant now) noexcept {
        if (neighbour* const entry = find(address)) return *entry;
        return get_victim(address) = {address, {}, false, now, instant::max()};
    }

private:
    static constexpr std::size_t way_count = 32;

    [[nodiscard]] std::span<neighbour> get_set(const net::ip_address& address) const noexcept {
        return entries_.to_span().subspan(address.hash(0) & (entries_.size() - way_count - 1), way_count);
    }

    [[nodiscard]] neighbour& get_victim(const net::ip_address& address) const noexcept {
        return *std::ranges::min_element(get_set(address), {}, &neighbour::next_solicit_time);
    }

    os::page_array<neighbour> entries_;
    std::shared_ptr<neighbour_cache> previous_;
};

}  // namespace systole::drivers
