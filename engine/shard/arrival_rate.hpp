#pragma once

#include <algorithm>
#include <utility>

#include "engine/time/time.hpp"

namespace systole {

/// Measures a shard's recent packet rate, from which it chooses how to sleep. Poll thread only.
class arrival_rate {
public:
    /// `total_packet_count` is cumulative. The rate is updated once per `window`.
    void update_rate(instant now, std::uint64_t total_packet_count) noexcept {
        if (now - window_start_time_ < window) return;
        const auto packet_count = static_cast<std::int64_t>(
            total_packet_count - std::exchange(previous_packet_count_, total_packet_count));
        mean_gap_ = std::min<duration>(now - std::exchange(window_start_time_, now), 1s) /
                    std::max<std::int64_t>(packet_count, 1);
    }

    /// Whether the rate exceeds 5,000 packets/s, where polling on a timer is cheaper than waking for each
    /// packet.
    [[nodiscard]] bool is_high_rate() const noexcept { return mean_gap_ < 200us; }

    /// Returns the expected time for `packet_count` packets to arrive.
    [[nodiscard]] duration estimate_duration(std::size_t packet_count) const noexcept {
        return mean_gap_ * static_cast<std::int64_t>(packet_count);
    }

private:
    static constexpr duration window = 10ms;

    instant window_start_time_;
    std::uint64_t previous_packet_count_ = 0;
    duration mean_gap_ = 1s;
};

}  // namespace systole
