#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "engine/detect/forecast.hpp"

namespace systole::trace {

/// How the gap before a heartbeat is used.
enum class gap_kind : std::uint8_t {
    normal,     ///< scored, and sampled by the detector
    first,      ///< neither scored nor sampled: an incarnation starts
    unsampled,  ///< scored, but not a sample of the sender's interval
    missed,     ///< neither scored nor sampled: the recorder missed arrivals
};

/// A heartbeat that advanced its sender's sequence number, from a trace of any format.
struct heartbeat {
    duration arrival_time;        ///< on the trace's own clock
    duration gap;                 ///< time since the previous heartbeat, minus blind time
    duration announced_interval;  ///< zero if the trace has none
    std::uint32_t sequence_delta;
    gap_kind kind;
};

/// Receives non-empty batches in arrival order. A batch is valid only during the call.
using heartbeat_sink = std::function<void(std::span<const heartbeat>)>;

struct trace_summary {
    std::uint64_t heartbeat_count = 0;
    std::uint64_t ignored_count = 0;  ///< duplicated and reordered heartbeats
    std::uint64_t lost_count = 0;     ///< skipped sequence numbers
    std::uint64_t missed_count = 0;   ///< gaps in which the recorder missed arrivals
    duration length{};                ///< from the first arrival to the last
    duration mean_delay{};            ///< one-way delay; zero if the trace has no send times
    duration first_announced_interval{};
};

struct trace_source {
    std::string path;  ///< "-" is standard input
    std::string peer;  ///< selects one peer; may be empty if the trace has only one
};

/// Streams one peer's heartbeats from CSV, `ping -D` output or a packet capture to `sink`, in constant
/// memory. Throws std::runtime_error, with the file and the line or packet, if the trace is malformed or has
/// no heartbeat.
trace_summary read_trace(const trace_source& source, const heartbeat_sink& sink);

/// Returns `requested_interval` if set, otherwise `first_announced_interval`. Throws std::runtime_error
/// unless the result is from 1 us to 1 h.
duration resolve_interval(std::optional<duration> requested_interval, duration first_announced_interval);

}  // namespace systole::trace
