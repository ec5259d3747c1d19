#pragma once

#include <algorithm>
#include <cstdint>

#include "level_curve.hpp"

namespace systole::detect {

/// A detector's input: one heartbeat that advanced the sequence number.
struct heartbeat_arrival {
    duration gap;           ///< time since the previous heartbeat
    std::uint32_t steps;    ///< increase of the sequence number: 1 plus the number of lost heartbeats
    bool sampled = true;    ///< false if the monitor was blind during `gap`, which is then not a sample
    bool mistaken = false;  ///< true if the peer was falsely suspected during `gap`
    duration promise{};     ///< the sender's promised maximum gap to its next heartbeat; zero if none
};

/// The default of the `threshold` key, and the level at the timeout for detectors without that key.
inline constexpr double default_threshold = 8;

/// A detector's output after a heartbeat: the silences after which the peer is late and suspect, and the
/// level as a function of silence.
struct forecast {
    duration late_after;
    duration suspect_after;
    level_curve curve;

    /// Returns a forecast whose level rises linearly from 0 to `default_threshold` at `suspect_after`.
    static forecast make_linear(duration late_after, duration suspect_after) noexcept {
        const auto scale = static_cast<float>(to_real(suspect_after) / default_threshold);
        return {late_after, suspect_after, {curve_shape::linear, 0, std::max(scale, 1.0F)}};
    }

    /// As above, with `late_after` set to `expected_gap + interval / 2`, limited to [0, `suspect_after`].
    static forecast make_linear(duration expected_gap, duration interval, duration suspect_after) noexcept {
        suspect_after = std::max(suspect_after, 0ns);
        return make_linear(std::clamp(expected_gap + interval / 2, 0ns, suspect_after), suspect_after);
    }

    /// Returns a copy with `late_after` at least 17/16 and `suspect_after` at least 9/8 of
    /// `announced_interval`, the sender's promised maximum gap. A sender that keeps its promise is then never
    /// suspected, whatever the detector's history.
    [[nodiscard]] forecast respecting(duration announced_interval) const noexcept {
        const duration min_timeout = announced_interval + announced_interval / 8;
        forecast result{late_after, suspect_after, {curve.shape, curve.location, curve.scale, curve.risk}};
        if (suspect_after < min_timeout) [[unlikely]] {
            result.curve.delay_level(suspect_after, min_timeout);
            result.suspect_after = min_timeout;
        }
        result.late_after = std::max(late_after, announced_interval + announced_interval / 16);
        return result;
    }
};

}  // namespace systole::detect
