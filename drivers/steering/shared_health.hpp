#pragma once

#include <atomic>

#include "engine/net/datagram.hpp"

namespace systole::drivers {

/// The latest `link_health` of a device, for threads that cannot query the device themselves. One thread at a
/// time stores it, and any thread loads it. The fields are independent, so relaxed ordering suffices.
class shared_health {
public:
    void store(const net::link_health& health) noexcept {
        drop_count_.store(health.rx_drop_count, std::memory_order_relaxed);
        is_up_.store(health.is_up, std::memory_order_relaxed);
        timestamp_source_.store(health.rx_timestamp_source, std::memory_order_relaxed);
        has_down_link_.store(health.has_down_link, std::memory_order_relaxed);
    }

    [[nodiscard]] net::link_health load() const noexcept {
        return {drop_count_.load(std::memory_order_relaxed), is_up_.load(std::memory_order_relaxed),
                timestamp_source_.load(std::memory_order_relaxed),
                has_down_link_.load(std::memory_order_relaxed)};
    }

private:
    std::atomic<std::uint64_t> drop_count_ = 0;
    std::atomic<bool> is_up_ = true;
    std::atomic<net::timestamp_source> timestamp_source_{};
    std::atomic<bool> has_down_link_ = false;
};

}  // namespace systole::drivers
