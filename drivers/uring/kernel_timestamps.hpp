#pragma once

#include "engine/net/datagram.hpp"
#include "engine/time/device_clock_map.hpp"
#include "engine/time/wall_clock_map.hpp"

namespace systole::drivers {

/// The data of an SO_TIMESTAMPING control message. A missing timestamp is zero.
struct socket_timestamps {
    timespec software;
    timespec unused;
    timespec hardware;
};

/// Converts socket timestamps to instants. It prefers the hardware timestamp to the kernel's. Poll thread
/// only.
class kernel_timestamps {
public:
    /// Updates the clock mappings. Call after receiving a burst and before `to_instant`, with the timestamps
    /// of its last packet and fresh readings of both clocks.
    void align(const socket_timestamps& last_timestamps, wall_instant wall_time, instant now,
               bool is_queue_drained) noexcept {
        wall_clock_.align(wall_time, now, is_queue_drained);
        const auto software_time = get_software_time(last_timestamps);
        const bool has_both_timestamps = software_time && from_timespec(last_timestamps.hardware) != 0ns;
        if (has_both_timestamps)
            nic_clock_.add_sample(get_ticks(last_timestamps), make_arrival_window(*software_time));
        if (software_time)
            source_ = has_both_timestamps && nic_clock_.is_locked() ? net::timestamp_source::nic
                                                                    : net::timestamp_source::kernel;
    }

    [[nodiscard]] instant to_instant(const socket_timestamps& timestamps) const noexcept {
        const auto software_time = get_software_time(timestamps);
        if (!software_time || get_ticks(timestamps) == 0) return software_time.value_or(net::no_timestamp);
        return nic_clock_.to_instant(get_ticks(timestamps), make_arrival_window(*software_time))
            .value_or(*software_time);
    }

    [[nodiscard]] net::timestamp_source get_source() const noexcept { return source_; }

private:
    static std::uint64_t get_ticks(const socket_timestamps& timestamps) noexcept {
        return static_cast<std::uint64_t>(from_timespec(timestamps.hardware).count());
    }

    /// Interrupt coalescing delays the kernel's timestamp after the packet's arrival; 250 us is the assumed
    /// maximum.
    static device_clock_map::window make_arrival_window(instant software_time) noexcept {
        return {software_time - 250us, software_time};
    }

    [[nodiscard]] std::optional<instant> get_software_time(
        const socket_timestamps& timestamps) const noexcept {
        return wall_clock_.to_instant(wall_instant{from_timespec(timestamps.software)});
    }

    wall_clock_map wall_clock_;
    device_clock_map nic_clock_;
    net::timestamp_source source_ = net::timestamp_source::kernel;
};

}  // namespace systole::drivers
