#pragma once

#include <optional>
#include <utility>

#include "engine/time/time.hpp"

namespace systole {

using wall_instant = std::chrono::time_point<std::chrono::system_clock, duration>;

/// Converts the kernel's RX timestamps from CLOCK_REALTIME to CLOCK_MONOTONIC. Single-threaded. Packets that
/// were queued across a wall-clock step may carry either offset, so their timestamps are rejected.
class wall_clock_map {
public:
    /// Call after each receive and before converting its timestamps. `wall_time` and `now` are read together.
    void align(wall_instant wall_time, instant now, bool is_queue_drained) noexcept {
        const duration offset = wall_time.time_since_epoch() - now.time_since_epoch();
        const bool has_stepped =
            std::chrono::abs(offset - std::exchange(offset_, offset)) > max_reading_error;
        if (std::exchange(was_drained_, is_queue_drained)) last_empty_time_ = last_align_time_;
        last_align_time_ = now;
        is_trusted_ = !has_stepped && is_flushed_;
        is_flushed_ = !has_stepped && (is_flushed_ || is_queue_drained);
    }

    /// Returns nullopt until the queue has drained after a step, and for an implausible `timestamp`.
    [[nodiscard]] std::optional<instant> to_instant(wall_instant timestamp) const noexcept {
        const instant time{timestamp.time_since_epoch() - offset_};
        if (!is_trusted_ || time < last_empty_time_ - 1s || time > last_align_time_ + max_reading_error)
            return std::nullopt;
        return time;
    }

private:
    // The kernel slews both clocks equally, so a larger change of their offset is a step.
    static constexpr duration max_reading_error = 10us;

    duration offset_{};
    instant last_align_time_;
    instant last_empty_time_;  // of the RX queue; a timestamp from long before it is invalid
    bool was_drained_ = false;
    bool is_flushed_ = false;  // the RX queue has drained since the last step
    bool is_trusted_ = false;
};

}  // namespace systole
