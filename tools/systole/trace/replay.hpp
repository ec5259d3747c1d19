#pragma once

#include <vector>

#include "tools/systole/trace/score.hpp"

namespace systole::trace {

struct replay_request {
    trace_source source;
    std::optional<duration> interval;
    std::vector<std::string> detectors;  ///< specs; empty selects all detectors, with default settings
    std::uint64_t warmup_count = 0;
    std::optional<duration> mean_timeout;  ///< if set, fit each detector's main setting to it first
    std::optional<duration> silence;       ///< report the level this long after the last heartbeat
    bool should_list_mistakes = false;
    std::string tradeoff_plot_path;  ///< empty for no plot, as is `level_plot_path`
    std::string level_plot_path;
};

/// A false suspicion, on the trace's clock.
struct mistake {
    duration start_time;
    duration end_time;
};

struct detector_result {
    std::string detector_spec;
    score result_score;
    detect::forecast final_forecast;
    std::vector<mistake> mistakes;  ///< empty unless `should_list_mistakes`
};

struct replay_result {
    trace_summary summary;
    duration interval;
    std::vector<detector_result> detectors;
    /// One message for each detector omitted because it cannot reach `mean_timeout`. A detector that the
    /// request names causes an error instead.
    std::vector<std::string> exclusion_reasons;
};

/// Scores the detectors in one streaming pass, or from a temporary file if fitting or plotting needs several.
/// Throws std::runtime_error for an invalid trace or request, or std::invalid_argument for a spec that cannot
/// be fitted.
replay_result replay_trace(const replay_request& request);

}  // namespace systole::trace
