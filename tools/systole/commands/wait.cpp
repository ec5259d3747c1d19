#include "tools/systole/status/wait.hpp"

#include "engine/net/name.hpp"
#include "tools/systole/commands/options.hpp"

namespace systole::cli {

void add_wait_command(CLI::App& app, const common_options& global_options) {
    struct wait_options {
        std::string peer;
        std::vector<peer_state> states;
        std::optional<duration> timeout;
    };
    auto options = std::make_shared<wait_options>();
    auto* const command = app.add_subcommand("wait", "Wait until a peer is in a state");
    command->add_option("PEER", options->peer, "The peer's name; the peer need not exist yet")->required();
    add_enum_option<peer_state>(
        *command, "--until", peer_state_names,
        [options](peer_state state) { options->states.push_back(state); },
        "One or more states, separated by commas")
        ->required()
        ->type_name("STATE")
        ->delimiter(',');
    add_duration_option(*command, "--timeout", options->timeout, "Maximum time to wait (no limit)");
    add_examples(*command,
                 {"systole wait b/db --until alive --timeout 30s", "systole wait b --until suspect,dead"});
    add_exit_status(*command, 3, "the timeout expired");
    command->callback([options, &global_options] {
        if (!net::is_peer_name(options->peer))
            throw CLI::ValidationError{"PEER", std::string{net::name_rule}};
        const bool is_state_reached = wait_for_state(global_options.node, options->peer, options->states,
                                                     options->timeout, global_options.is_json_output);
        exit_with_status(is_state_reached ? 0 : 3);
    });
}

}  // namespace systole::cli
