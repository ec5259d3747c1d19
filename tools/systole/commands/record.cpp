#include "tools/systole/trace/record.hpp"

#include "tools/systole/commands/command.hpp"

namespace systole::cli {

void add_record_command(CLI::App& app, const common_options& global_options) {
    auto request = std::make_shared<trace::record_request>();
    CLI::App& command =
        *app.add_subcommand("record", "Write the heartbeat arrivals of a running node's peers as CSV");
    command.add_option("peers", request->peers, "Names of the peers to record (all)");
    command
        .add_option("-o,--output", request->output_path, "Write to this new file instead of standard output")
        ->type_name("FILE");
    add_duration_option(command, "--for", request->recording_duration,
                        "Recording duration (until interrupted)");
    add_examples(command, {"systole record db1 --for 10min --output db1.csv"});
    command.callback([request, &global_options] {
        trace::record_arrivals(global_options.node, *request, global_options.is_json_output);
    });
}

}  // namespace systole::cli
