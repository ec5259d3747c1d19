#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <fstream>

#include "bench/comparison.hpp"
#include "tools/systole/json_line.hpp"

int main(int argc, char** argv) {
    using namespace systole;
    std::vector<std::string> benchmark_names;
    for (const auto* registration : bench::get_registrations())
        benchmark_names.insert(benchmark_names.end(), registration->names.begin(), registration->names.end());

    CLI::App app{"Measures systole against references from the same run. Run it on an idle machine.",
                 "dev bench"};
    std::vector<std::string> selected_names;
    std::string json_path;
    app.add_option("NAME", selected_names, "Benchmarks to run; the default is all")
        ->check(CLI::IsMember(benchmark_names));
    app.add_option("--json", json_path, "Also write the results to FILE as JSON")->type_name("FILE");
    CLI11_PARSE(app, argc, argv);
    const auto is_selected = [&](const std::string& name) {
        return selected_names.empty() || std::ranges::count(selected_names, name) > 0;
    };

    json results = json::array();
    int exit_status = 0;
    fmt::print("{:22} {:>11} {:>11} {:7} {:>7}\n", "name", "ours", "reference", "unit", "ratio");
    for (const auto* registration : bench::get_registrations()) {
        if (std::ranges::none_of(registration->names, is_selected)) continue;
        try {
            for (const auto& [name, measured, reference, unit, note] : registration->measure()) {
                if (!is_selected(name)) continue;
                fmt::print("{:22} {:11.5g} {:11.5g} {:7} {:7.3f}  {}\n", name, measured, reference, unit,
                           measured / reference, note);
                results.push_back({{"name", name},
                                   {"ours", measured},
                                   {"reference", reference},
                                   {"unit", unit},
                                   {"ratio", measured / reference}});
            }
        } catch (const std::exception& error) {
            fmt::print(stderr, "{} failed: {}\n", fmt::join(registration->names, ", "), error.what());
            exit_status = 1;
        }
        flush_output();
    }
    if (!json_path.empty() && !(std::ofstream{json_path} << results.dump(2) << '\n' << std::flush)) {
        fmt::print(stderr, "cannot write the results to {}\n", json_path);
        return 1;
    }
    return exit_status;
}
