#include "tools/systole/swarm/swarm.hpp"

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_swarm_command(CLI::App& app, const common_options& global_options) {
    auto options = std::make_shared<swarm_options>();
    auto* const command = app.add_subcommand(
        "swarm", "Emulate many peers, named NAME-0, NAME-1 and so on, for a monitor to watch");
    command
        ->add_option("-c,--config", options->config_file,
                     "A node's configuration: its name, key and [io] are used")
        ->required()
        ->type_name("FILE");
    command->add_option("--peers", options->peer_count, "Number of peers")
        ->capture_default_str()
        ->check(CLI::Range(1, 4'000'000));
    command->add_option("--monitors", options->monitor_count, "Maximum number of monitors for each peer")
        ->capture_default_str()
        ->check(CLI::Range(1, 16));
    auto* const bfd_option =
        command
            ->add_option("--bfd", options->bfd_monitor,
                         "Emulate BFD neighbours of the monitor at this address, using [defaults.bfd]")
            ->type_name("ADDRESS");
    command
        ->add_option("--first-address", options->first_address,
                     "The first of the neighbours' consecutive addresses (the listen address)")
        ->type_name("ADDRESS")
        ->needs(bfd_option);
    command->add_flag("--print-peers", options->should_print_peers,
                      "Print the [[peer]] tables for the monitor, and exit");
    command->footer(std::string{swarm_command_help});
    add_examples(*command, {"systole swarm --config p.toml --peers 1000 --print-peers >> monitor.toml",
                            "systole swarm --config p.toml --peers 1000"});
    command->callback([options, &global_options] { run_swarm(*options, global_options.is_json_output); });
}

}  // namespace systole::cli
