#include "tools/systole/doctor/doctor.hpp"

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_doctor_command(CLI::App& app, const common_options& global_options) {
    auto options = std::make_shared<doctor_options>();
    auto* const command = app.add_subcommand(
        "doctor", "Check this host against a configuration and print the fixes; changes nothing");
    command->add_option("-c,--config", options->config_file, "The node's configuration file")
        ->required()
        ->type_name("FILE");
    add_duration_option(*command, "--measure", options->measurement_duration,
                        "Duration of the stall measurement (2s)");
    command->add_option("--root", options->root_directory, "Read /sys and /proc under this directory")
        ->check(CLI::ExistingDirectory)
        ->type_name("DIR");
    add_examples(*command, {"systole doctor --config /etc/systole/systole.toml"});
    add_exit_status(*command, 3, "a check found a fault; warnings alone give 0");
    command->callback([options, &global_options] {
        if (options->measurement_duration < 1ms)
            throw CLI::ValidationError{"--measure", "the duration must be at least 1ms"};
        exit_with_status(run_doctor(*options, global_options.is_json_output) ? 0 : 3);
    });
}

}  // namespace systole::cli
