#pragma once

#include <algorithm>

#include "tests/tools/systole/trace/trace_file.hpp"
#include "tools/systole/trace/replay.hpp"

namespace systole::trace {

/// Returns the CSV of heartbeats sent every 10 ms and delayed by `get_delay(sequence)`, in arrival order.
inline std::string make_link_trace(int heartbeat_count, const std::function<duration(int)>& get_delay) {
    std::vector<std::pair<duration, int>> arrivals;
    arrivals.reserve(heartbeat_count);
    for (int sequence = 0; sequence < heartbeat_count; ++sequence) {
        arrivals.emplace_back(sequence * 10ms + get_delay(sequence), sequence);
    }
    std::ranges::sort(arrivals);
    std::string text = "seq,arrival_ns\n";
    for (const auto& [arrival_time, sequence] : arrivals)
        text += fmt::format("{},{}\n", sequence, arrival_time.count());
    return text;
}

/// No delay, except that the last `stall_length` heartbeats of each `period` arrive together at its end.
inline duration compute_stall_delay(int sequence, int period, int stall_length) {
    return std::max(sequence % period - (period - stall_length - 1), 0) > 0
               ? (period - sequence % period) * 10ms
               : 0ms;
}

inline detector_result replay_detector(const trace_file& trace, const std::string& detector,
                                       replay_request request = {}) {
    request.source = trace.get_source();
    request.interval = request.interval.value_or(10ms);
    request.detectors = {detector};
    return replay_trace(request).detectors.front();
}

}  // namespace systole::trace
