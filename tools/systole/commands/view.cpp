#include "tools/systole/status/view.hpp"

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_view_command(CLI::App& app, const common_options& global_options) {
    app.add_subcommand("view", "Show the group's agreed view: epoch, leader and failed peers")
        ->callback([&global_options] { print_view(global_options.node, global_options.is_json_output); });
}

}  // namespace systole::cli
