#pragma once

#include "tools/systole/trace/replay.hpp"
#include "tools/systole/trace/tune.hpp"

namespace systole::trace {

/// Formats a table with one row for each detector.
std::string format_text(const replay_request& request, const replay_result& result);

/// Formats a JSON object if `request` names exactly one detector, otherwise an array of objects.
std::string format_json(const replay_request& request, const replay_result& result);

/// Formats valid TOML: the settings if the requirements are met, and everything else as comments.
std::string format_text(const tune_request& request, const tune_result& result);

/// Formats a JSON object with the verdict, and either the settings or the alternatives under "nearest".
std::string format_json(const tune_request& request, const tune_result& result);

}  // namespace systole::trace
