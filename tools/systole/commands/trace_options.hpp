#pragma once

#include "tools/systole/commands/command.hpp"
#include "tools/systole/trace/file.hpp"
#include "tools/systole/trace/report.hpp"

namespace systole::cli {

/// Adds the options that `replay` and `tune` share. `detectors_help` describes `--detector`.
void add_trace_options(CLI::App& command, auto& request, const std::string& detectors_help) {
    command
        .add_option("trace", request.source.path,
                    "CSV, ping -D output or a packet capture; - is standard input")
        ->required();
    command.add_option("--peer", request.source.peer, "The peer to analyse, if the trace has several");
    add_duration_option(command, "--interval", request.interval,
                        "The heartbeat interval, unless the trace states it");
    command.add_option("--detector", request.detectors, detectors_help)
        ->type_name("SPEC")
        ->allow_extra_args(false);
}

void print_report(const common_options& global_options, const auto& request, const auto& result) {
    trace::write_and_flush(
        stdout, global_options.is_json_output ? format_json(request, result) : format_text(request, result),
        "the report");
}

}  // namespace systole::cli
