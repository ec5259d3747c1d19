#pragma once

#include "tools/systole/trace/stored_trace.hpp"

namespace systole::trace {

// Each function writes an SVG file to `path` with gnuplot. If gnuplot is missing or fails, it throws
// std::runtime_error and leaves `path` unchanged. `detectors` must be valid specs, and not empty.

/// Plots mistake rate against detection time: for each detector, a curve over its main setting and a point at
/// the configured value.
void plot_tradeoff(stored_trace& trace, std::span<const std::string> detectors,
                   const scoring_settings& settings, const std::string& path);

/// Plots the suspicion level over time, in one panel for each detector.
void plot_levels(stored_trace& trace, std::span<const std::string> detectors,
                 const scoring_settings& settings, const std::string& path);

}  // namespace systole::trace
