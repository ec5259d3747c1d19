#pragma once

#include <vector>

#include "tools/systole/trace/score.hpp"

namespace systole::trace {

struct tune_request {
    trace_source source;
    std::optional<duration> interval;
    std::vector<std::string> detectors;  ///< specs in order of preference; empty selects a default list
    duration max_detection_time{};       ///< limit on the mean, measured from sending the last heartbeat
    double mistakes_per_hour = 0;
};

/// The scores of one detector spec on the first (training) and second (validation) half of a trace.
struct trial {
    std::string detector_spec;
    score training_score;
    score validation_score;

    /// The larger of the training mistake rate and the 95% upper confidence bound of the validation rate, per
    /// hour.
    [[nodiscard]] double compute_rate_bound() const noexcept;
};

/// Requirements that the trace supports, and the setting that meets them.
struct recommendation {
    trial trial_result;
    duration max_detection_time;
    double mistakes_per_hour;
};

enum class tune_verdict : std::uint8_t { met, cannot_be_met, too_short };

struct tune_result {
    tune_verdict verdict;
    trace_summary summary;
    duration interval;
    /// The requested requirements if they are met; otherwise up to two alternatives, with a relaxed rate or
    /// time.
    std::vector<recommendation> recommendations;
    double required_hours = 0;  ///< minimum length of a mistake-free trace that proves the requested rate
};

/// Searches for a setting that meets `request`. Throws std::runtime_error for an invalid trace or rate, and
/// std::invalid_argument for an invalid spec.
tune_result tune_detectors(const tune_request& request);

}  // namespace systole::trace
