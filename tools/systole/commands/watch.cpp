#include "tools/systole/status/watch.hpp"

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_watch_command(CLI::App& app, const common_options& global_options) {
    auto thresholds = std::make_shared<std::vector<double>>();
    auto* const command = app.add_subcommand("watch", "Print each transition from now on");
    command
        ->add_option("--threshold", *thresholds,
                     "Also print when a peer's level crosses LEVEL and when it recovers; may be repeated")
        ->type_name("LEVEL")
        ->delimiter(',');
    add_examples(*command, {"systole watch --json", "systole watch --threshold 3,8,12"});
    command->callback([thresholds, &global_options] {
        watch_events(global_options.node, *thresholds, global_options.is_json_output);
    });
}

}  // namespace systole::cli
