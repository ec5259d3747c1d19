#include "tools/systole/commands/trace_options.hpp"

namespace systole::cli {

void add_replay_command(CLI::App& app, const common_options& global_options) {
    auto request = std::make_shared<trace::replay_request>();
    CLI::App& command = *app.add_subcommand("replay", "Score failure detectors on a trace of heartbeats");
    add_trace_options(command, *request, "NAME:key=value,...; repeat to compare detectors (all)");
    command.add_option("--warmup", request->warmup_count, "Number of heartbeats before scoring starts")
        ->check(CLI::Range(std::int64_t{0}, INT64_MAX).description(""));
    add_duration_option(command, "--mean-timeout", request->mean_timeout,
                        "Adjust each detector's main parameter to this mean timeout");
    add_duration_option(command, "--silence", request->silence,
                        "Print the level at this time after the last heartbeat");
    command.add_flag("--list-mistakes", request->should_list_mistakes,
                     "Print the time of each false suspicion");
    command.add_option("--plot", request->tradeoff_plot_path, "Plot mistake rate against detection time")
        ->type_name("SVG");
    command.add_option("--plot-level", request->level_plot_path, "Plot the level over time")
        ->type_name("SVG");
    add_examples(command, {"systole replay db1.csv",
                           "systole replay ping.txt --interval 200ms --detector phi:threshold=8"});
    command.callback([request, &global_options] {
        print_report(global_options, *request, trace::replay_trace(*request));
    });
}

}  // namespace systole::cli
