#pragma once

#include "tools/systole/trace/stored_trace.hpp"

namespace systole::trace {

/// Searches the range of a detector's main setting. A position from 0 to 1 maps logarithmically to the values
/// from its minimum to its maximum. Candidates are evaluated as spec strings, with rounded values, so a
/// printed spec reproduces its score.
class parameter_search {
public:
    /// Throws std::invalid_argument if `detector` is not a valid spec.
    parameter_search(std::string_view detector, duration interval);

    /// Returns the spec with the main setting at `position`, from 0 to 1, and the other settings unchanged.
    [[nodiscard]] std::string format_spec(double position) const;

    /// Bisects for the position at which `is_above_target(spec)` becomes true, until adjacent positions give
    /// the same spec. The callback records the best candidate.
    void bisect(const std::function<bool(const std::string&)>& is_above_target) const;

private:
    detect::main_setting main_setting_;
    std::string spec_prefix_;
    std::string spec_suffix_;
};

/// Returns the spec of `detector` whose mean timeout on `trace` is nearest to `target_timeout`. Throws
/// std::range_error unless it is within 1%.
std::string fit_mean_timeout(stored_trace& trace, std::string_view detector, const scoring_settings& settings,
                             duration target_timeout);

/// Returns scores over the range of the main setting, by ascending timeout. Between `settings.interval` and
/// `max_timeout`, adjacent mean timeouts differ by at most 10% where the setting's resolution allows.
std::vector<score> sweep_main_setting(stored_trace& trace, std::string_view detector,
                                      const scoring_settings& settings, duration max_timeout);

}  // namespace systole::trace
