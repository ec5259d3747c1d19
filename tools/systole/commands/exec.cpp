#include "tools/systole/exec/exec.hpp"

#include <fmt/format.h>

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_exec_command(CLI::App& app, const common_options& global_options) {
    auto options = std::make_shared<exec_options>();
    auto* const command = app.add_subcommand("exec", "Run the program given after -- as a watched service");
    command->add_option("--service", options->service, "Service name; monitors watch it as NODE/NAME")
        ->required()
        ->type_name("NAME");
    add_duration_option(*command, "--hang-limit", options->hang_limit,
                        "Time without an sd_notify WATCHDOG=1 after which the service is suspect (no limit)");
    command->footer(
        "exec exits as the command does. After status 0 the service is left; otherwise it is dead.");
    add_examples(*command, {"systole exec --service db -- postgres -D data",
                            "systole exec --service api --hang-limit 2s -- ./api"});
    add_exit_status(*command, exit_status_not_started,
                    "the service could not be registered, and the command has not run");
    add_exit_status(*command, 126, "the command cannot be run");
    add_exit_status(*command, 127, "the command was not found");
    command->callback([options, &global_options] {
        if (global_options.trailing_arguments.empty())
            throw CLI::ValidationError{"exec", "put the command after --"};
        options->command = global_options.trailing_arguments;
        try {
            run_as_service(global_options.node, *options);
        } catch (const std::exception& error) {
            fmt::print(stderr, "systole: {}\n", error.what());
            exit_with_status(exit_status_not_started);
        }
    });
}

}  // namespace systole::cli
