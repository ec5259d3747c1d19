#include "tools/systole/top/top.hpp"

#include "tools/systole/commands/options.hpp"

namespace systole::cli {

void add_top_command(CLI::App& app, const common_options& global_options) {
    auto options = std::make_shared<top_options>();
    CLI::App& command = *app.add_subcommand("top", "Show totals, load and the worst peers, live");
    add_duration_option(command, "--every", options->refresh_interval, "Refresh interval (1s)");
    command.add_option("--filter", options->filter,
                       "List only names that contain this text or match this pattern");
    add_sort_option(command, options->order);
    command
        .add_option("--frames", options->frame_count,
                    "Print N frames instead of running full-screen; 1 without a terminal")
        ->check(make_min_validator(1));
    command.add_option("--rows", options->row_count, "Number of peers in a printed frame")
        ->capture_default_str()
        ->check(make_min_validator(0));
    command.footer(R"(Keys:
  up, down, page up, page down, home   move
  enter, esc   open a peer, go back
  /   filter by name        t   only peers that are not alive
  s   next sort key         r   reverse the order
  p   pause                 q   quit)");
    add_examples(command, {"systole top --filter db", "systole top --json --frames 60 --rows 0"});
    add_exit_status(command, 3, "the engine was stale or stopped at the last printed frame");
    command.callback([options, &global_options] {
        exit_with_status(run_top(global_options.node, *options, global_options.is_json_output) ? 0 : 3);
    });
}

}  // namespace systole::cli
