#pragma once

#include <string>
#include <vector>

namespace CLI {
class App;  // NOLINT(readability-identifier-naming): defined by CLI11
}

namespace systole::cli {

/// Parses `argv` and runs the selected command's callback. Call it once, on the main thread. Returns the exit
/// status: 0 on success, 1 after printing an exception, 2 for a usage error, or the argument of
/// `exit_with_status`.
///
/// It adds the default exit statuses to each command's help, and two hidden options that the build uses:
/// `--print-manual` (a man page in `manual_section`) and `--print-completion`. Both are generated from the
/// definitions in `app`.
int run_program(CLI::App& app, int manual_section, int argc, char** argv);

/// Appends an "Examples" section with `lines` to the command's help and man page.
void add_examples(CLI::App& command, const std::vector<std::string>& lines);

/// Appends `status` to the command's "Exit status" section, which must be last: call it after add_examples.
void add_exit_status(CLI::App& command, int status, const std::string& description);

}  // namespace systole::cli
