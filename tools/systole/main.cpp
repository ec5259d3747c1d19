#include "tools/systole/commands/command.hpp"

int main(int argc, char** argv) {
    using namespace systole::cli;
    CLI::App app{"Inspects, controls and tests the systole heartbeat engine.", "systole"};
    app.require_subcommand(1)->fallthrough()->group("Commands");

    common_options global_options;
    app.add_option("--node", global_options.node, "The node's name; optional if only one runs on this host")
        ->type_name("NODE");
    app.add_flag("--json", global_options.is_json_output, "Print JSON");

    // In the order of `--help`.
    for (const auto add_command :
         {add_status_command, add_top_command, add_watch_command, add_wait_command, add_exec_command,
          add_peer_command, add_reload_command, add_keygen_command, add_swarm_command, add_demo_command,
          add_doctor_command, add_view_command, add_readmit_command, add_record_command, add_replay_command,
          add_tune_command})
        add_command(app, global_options);

    // Set after the subcommands are added, since they would otherwise inherit it.
    app.footer(R"(Environment:
  SYSTOLE_DIR    directory of the nodes' shared memory; /dev/shm if unset
  SYSTOLE_OWNER  an additional user whose nodes are trusted
  NO_COLOR       disables colour if not empty)");
    add_examples(app, {"systole demo", "systole status", "systole top --help"});

    // Hide the arguments after `--` from CLI11: they belong to the program that `exec` runs.
    char** const separator_position = std::find(argv, argv + argc, std::string_view{"--"});
    if (separator_position != argv + argc &&
        std::count(argv, separator_position, std::string_view{"exec"}) > 0) {
        global_options.trailing_arguments.assign(separator_position + 1, argv + argc);
        argc = static_cast<int>(separator_position - argv);
    }
    return run_program(app, 1, argc, argv);
}
