#pragma once

#include "tools/systoled/config/config.hpp"

namespace systole {

/// Runs the node in `config_file` until SIGTERM or SIGINT, then notifies its monitors and removes its runtime
/// files. Throws if start-up fails. Call it on the main thread before any other thread exists, since it
/// blocks signals.
void run_daemon(const std::filesystem::path& config_file);

}  // namespace systole
