#pragma once

#include <CLI/CLI.hpp>

#include "client/daemon_connection.hpp"
#include "engine/time/duration_text.hpp"
#include "tools/cli/program.hpp"

namespace systole::cli {

/// The options that every command accepts, before or after its name.
struct common_options {
    std::string node;
    bool is_json_output = false;
    std::vector<std::string> trailing_arguments;  ///< The arguments after `--`, which `exec` runs.
};

/// Unwinds to run_program, which returns `status` without printing a message.
[[noreturn]] inline void exit_with_status(int status) { throw CLI::RuntimeError{status}; }

/// Adds an option that parses a duration with a unit into `target`, a `duration` or
/// `std::optional<duration>`. `target` must outlive the parsing.
template <class Target>
CLI::Option* add_duration_option(CLI::App& command, const std::string& name, Target& target,
                                 const std::string& help) {
    const auto store_value = [&target, name](const std::string& text) {
        try {
            target = parse_duration(text);
        } catch (const std::invalid_argument& error) {
            throw CLI::ValidationError{name, error.what()};
        }
    };
    return command.add_option_function<std::string>(name, store_value, help)->type_name("DURATION");
}

/// Connects to the control socket of `node`. Throws client_error on failure.
inline client::daemon_connection connect_to_daemon(const std::string& node) {
    return client::daemon_connection{client::daemon_address::from_node(node, shm::control_socket)};
}

// Each function adds one subcommand to `app`, and is defined in the file named after that subcommand.
// `global_options` must outlive the parsing.
void add_demo_command(CLI::App& app, const common_options& global_options);
void add_doctor_command(CLI::App& app, const common_options& global_options);
void add_exec_command(CLI::App& app, const common_options& global_options);
void add_keygen_command(CLI::App& app, const common_options& global_options);
void add_peer_command(CLI::App& app, const common_options& global_options);
void add_readmit_command(CLI::App& app, const common_options& global_options);
void add_record_command(CLI::App& app, const common_options& global_options);
void add_reload_command(CLI::App& app, const common_options& global_options);
void add_replay_command(CLI::App& app, const common_options& global_options);
void add_status_command(CLI::App& app, const common_options& global_options);
void add_swarm_command(CLI::App& app, const common_options& global_options);
void add_top_command(CLI::App& app, const common_options& global_options);
void add_tune_command(CLI::App& app, const common_options& global_options);
void add_view_command(CLI::App& app, const common_options& global_options);
void add_wait_command(CLI::App& app, const common_options& global_options);
void add_watch_command(CLI::App& app, const common_options& global_options);

}  // namespace systole::cli
