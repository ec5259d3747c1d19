#pragma once

#include <array>
#include <cassert>

#include "engine/net/datagram.hpp"

namespace systole {

/// A shard's outgoing datagrams. Those that the driver could not accept stay queued, which applies
/// backpressure to the protocols. Poll thread only.
class tx_queue {
public:
    static constexpr std::size_t capacity = 4 * net::max_burst_size;

    /// Appends a datagram, whose `data` and `size` the caller sets. Requires `get_free_count() > 0`.
    net::tx_datagram& add(net::protocol_id protocol, const net::endpoint& to, net::traffic_class traffic,
                          std::uint32_t session_index) noexcept {
        assert(size_ < capacity);
        net::tx_datagram& datagram = datagrams_[size_++];
        datagram.to = to;
        datagram.traffic = traffic;
        datagram.protocol = protocol;
        datagram.has_source = false;
        datagram.session_index = session_index;
        return datagram;
    }

    [[nodiscard]] std::size_t get_free_count() const noexcept { return capacity - size_; }

    /// The free count for traffic that can wait, such as scheduled heartbeats. It is at most one burst, and
    /// reserves two bursts for responses.
    [[nodiscard]] std::size_t get_low_priority_free_count() const noexcept {
        return std::min(get_free_count() - std::min(get_free_count(), 2 * net::max_burst_size),
                        net::max_burst_size);
    }

    std::span<net::tx_datagram> get_pending() noexcept { return {datagrams_.data(), size_}; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

    /// Removes the datagrams for which `predicate` is false, and keeps the order of the others.
    void retain_if(const auto& predicate) noexcept {
        std::size_t retained_count = 0;
        for (const net::tx_datagram& datagram : get_pending()) {
            if (predicate(datagram)) datagrams_[retained_count++] = datagram;
        }
        size_ = retained_count;
    }

private:
    std::size_t size_ = 0;
    std::array<net::tx_datagram, capacity> datagrams_;
};

}  // namespace systole
