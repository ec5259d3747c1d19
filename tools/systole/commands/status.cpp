#include "tools/systole/status/status.hpp"

#include "tools/systole/commands/options.hpp"
#include "tools/systole/status/status_request.hpp"

namespace systole::cli {

void add_status_command(CLI::App& app, const common_options& global_options) {
    auto request = std::make_shared<status_request>();
    CLI::App& command = *app.add_subcommand("status", "Show a node and its peers, or explain one peer");
    command.add_option("PEER", request->peers, "A name to explain, or names and shell patterns to list");
    add_enum_option<peer_state>(
        command, "--state", peer_state_names,
        [request](peer_state state) { request->states.push_back(state); }, "List only peers in these states")
        ->type_name("STATE,...")
        ->delimiter(',');
    add_sort_option(command, request->order);
    command.add_flag("--reverse", request->is_reversed, "Reverse the sort order");
    auto* const limit_option =
        command.add_option("--limit", request->limit, "List at most N peers; 0 prints only the totals")
            ->check(make_min_validator(0));
    command.add_flag("--all", request->should_list_all, "List every peer of a large fleet")
        ->excludes(limit_option);
    command.add_flag("--names", request->is_names_only, "Print only names, one on each line");
    command.footer(
        "The most severe states come first. With over 100 peers and no filter, only 20 are listed.\n"
        "--json and --names list every peer, in slot order unless --sort, --reverse or --limit is given.");
    add_examples(command, {"systole status db1", "systole status 'db*' --sort name",
                           "systole status --state suspect,dead --names"});
    add_exit_status(command, 3, "the engine is stale or stopped");
    command.callback([request, &global_options] {
        if (request->is_names_only && global_options.is_json_output)
            throw CLI::ExcludesError{"--names", "--json"};
        exit_with_status(print_status(global_options.node, *request, global_options.is_json_output) ? 0 : 3);
    });
}

}  // namespace systole::cli
