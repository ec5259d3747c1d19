#include "tools/systole/commands/command.hpp"
#include "tools/systole/json_line.hpp"

namespace systole::cli {

void add_reload_command(CLI::App& app, const common_options& global_options) {
    app.add_subcommand("reload", "Reload the node's configuration, as SIGHUP does, and report any error")
        ->callback([&global_options] {
            connect_to_daemon(global_options.node)
                .send_request(shm::peer_request{.type = shm::peer_request::action::reload});
            if (global_options.is_json_output) print_json_line({{"reloaded", true}});
        });
}

}  // namespace systole::cli
