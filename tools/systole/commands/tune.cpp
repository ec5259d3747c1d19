#include "tools/systole/commands/trace_options.hpp"

namespace systole::cli {

void add_tune_command(CLI::App& app, const common_options& global_options) {
    auto request = std::make_shared<trace::tune_request>();
    CLI::App& command = *app.add_subcommand("tune", "Find the detector settings that a trace supports");
    add_trace_options(command, *request, "The detectors to try, in order of preference");
    add_duration_option(command, "--detect-within", request->max_detection_time,
                        "Maximum mean time from a crash to its suspicion")
        ->required();
    command
        .add_option("--mistakes-per-hour", request->mistakes_per_hour,
                    "Maximum false suspicions per hour for one peer")
        ->required();
    add_examples(command, {"systole tune db1.csv --detect-within 500ms --mistakes-per-hour 1"});
    add_exit_status(command, 3, "the trace does not show that any setting meets the goal");
    command.callback([request, &global_options] {
        const auto result = trace::tune_detectors(*request);
        print_report(global_options, *request, result);
        if (result.verdict != trace::tune_verdict::met) exit_with_status(3);
    });
}

}  // namespace systole::cli
