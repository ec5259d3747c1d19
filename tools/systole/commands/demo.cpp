#include "tools/systole/demo/demo.hpp"

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_demo_command(CLI::App& app, const common_options& global_options) {
    auto options = std::make_shared<demo_options>();
    auto* const command = app.add_subcommand(
        "demo", "Watch a swarm with the DPDK engine, kill some peers and time the verdicts");
    command->add_option("--peers", options->peer_count, "Number of peers")
        ->capture_default_str()
        ->check(CLI::Range(100, 1'000'000));
    add_duration_option(*command, "--interval", options->interval, "Heartbeat interval (10ms)");
    command->footer("The demo needs no NIC, huge pages or privileges, and takes a few seconds.");
    add_exit_status(*command, 3, "a crash was not detected");
    command->callback([options, &global_options] {
        exit_with_status(run_demo(*options, global_options.is_json_output) ? 0 : 3);
    });
}

}  // namespace systole::cli
