#pragma once

#include <string>

#include "engine/time/time.hpp"

namespace systole {

struct doctor_options {
    std::string config_file;
    duration measurement_duration = 2s;
    std::string root_directory = "/";
};

/// Checks this host against `options.config_file` and prints the findings. Returns false if one of them would
/// prevent the node from starting. Throws config_error for an invalid configuration.
bool run_doctor(const doctor_options& options, bool is_json_output);

}  // namespace systole
