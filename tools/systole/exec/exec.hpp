#pragma once

#include <string>
#include <vector>

#include "engine/time/time.hpp"

namespace systole {

struct exec_options {
    std::string service;
    duration hang_limit{};
    std::vector<std::string> command;
};

/// The exit status of `systole exec` if the command was never started, as in env(1) and timeout(1).
inline constexpr int exit_status_not_started = 125;

/// Runs `options.command`, which must not be empty, as a service of `node`, and terminates this process with
/// the command's exit status or signal. Throws if registration fails; the command has then not run. Call it
/// on the main thread, before any other thread starts.
[[noreturn]] void run_as_service(const std::string& node, exec_options options);

}  // namespace systole
