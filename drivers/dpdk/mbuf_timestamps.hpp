#pragma once

#include <rte_ethdev.h>
#include <rte_mbuf_dyn.h>

#include <algorithm>
#include <cassert>

#include "drivers/dpdk/environment.hpp"
#include "engine/time/device_clock_map.hpp"

namespace systole::drivers {

/// Converts the RX timestamps in one queue's mbufs to instants. Some devices set timestamps without
/// advertising the offload, so only each mbuf's flag is trusted. For the thread that polls the queue.
class mbuf_timestamps {
public:
    mbuf_timestamps(std::uint16_t port, const dpdk_settings& settings)
        : port_{port}, host_clock_{settings.read_clock} {
        check_dpdk(rte_mbuf_dyn_rx_timestamp_register(&field_offset_, &flag_) == 0 ? 0 : -rte_errno,
                   "register the mbuf timestamp field");
        std::uint64_t unused_ticks = 0;
        can_read_clock_ = rte_eth_read_clock(port_, &unused_ticks) == 0;
    }

    [[nodiscard]] std::uint64_t get_flag() const noexcept { return flag_; }
    [[nodiscard]] net::timestamp_source get_source() const noexcept { return source_; }

    /// Updates the clock mapping; call before `to_instant`. At least one mbuf of `burst` must have a
    /// timestamp, and none arrived before `last_drain_time`.
    void align(std::span<rte_mbuf* const> burst, instant last_drain_time) noexcept {
        // The host clock is read after the burst was received, so it is an upper bound on each arrival time.
        arrival_window_ = {last_drain_time, host_clock_()};
        const auto last_timestamped = std::find_if(
            burst.rbegin(), burst.rend(), [&](const rte_mbuf* buffer) { return has_timestamp(buffer); });
        assert(last_timestamped != burst.rend());
        if (!can_read_clock_) {
            map_.add_sample(get_ticks(*last_timestamped), arrival_window_);
        } else if (std::uint64_t ticks = 0;
                   arrival_window_.latest_time >= next_read_time_ && rte_eth_read_clock(port_, &ticks) == 0) {
            map_.add_sample(ticks, {arrival_window_.latest_time, host_clock_()});
            next_read_time_ = arrival_window_.latest_time + clock_read_interval;
        }
        source_ = to_instant(*last_timestamped) != net::no_timestamp ? net::timestamp_source::nic
                                                                     : net::timestamp_source::poll;
    }

    [[nodiscard]] instant to_instant(const rte_mbuf* buffer) const noexcept {
        return has_timestamp(buffer)
                   ? map_.to_instant(get_ticks(buffer), arrival_window_).value_or(net::no_timestamp)
                   : net::no_timestamp;
    }

private:
    static constexpr duration clock_read_interval = 1ms;

    [[nodiscard]] bool has_timestamp(const rte_mbuf* buffer) const noexcept {
        return (buffer->ol_flags & flag_) != 0;
    }
    [[nodiscard]] std::uint64_t get_ticks(const rte_mbuf* buffer) const noexcept {
        return *RTE_MBUF_DYNFIELD(buffer, field_offset_, const rte_mbuf_timestamp_t*);
    }

    std::uint16_t port_;
    instant (*host_clock_)() noexcept;
    int field_offset_ = 0;
    std::uint64_t flag_ = 0;
    bool can_read_clock_ = false;
    instant next_read_time_;
    device_clock_map map_;
    device_clock_map::window arrival_window_;
    net::timestamp_source source_ = net::timestamp_source::poll;
};

}  // namespace systole::drivers
