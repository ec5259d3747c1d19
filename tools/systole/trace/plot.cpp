#include "tools/systole/trace/plot.hpp"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cassert>

#include "tools/systole/trace/parameter_search.hpp"

namespace systole::trace {
namespace {

/// Cycles through the Okabe-Ito palette, which is distinguishable with colour blindness.
std::string_view get_colour(std::size_t index) {
    static constexpr std::array palette{"#0072b2", "#d55e00", "#009e73", "#000000",
                                        "#cc79a7", "#e69f00", "#56b4e9", "#999999"};
    return palette[index % palette.size()];
}

std::string format_plot_preamble(std::size_t height) {
    return fmt::format(
        "set terminal svg size 860,{} dynamic noenhanced font 'sans,13' background 'white'\n"
        "set border 3\nset tics nomirror\nset grid linecolor '#dddddd' dashtype solid\nset logscale y\n",
        height);
}

/// Writes the output of `script` to `path`. The only user input in a script is detector specs, which have
/// been parsed and so contain no quotes. `path` is never passed to gnuplot.
void run_gnuplot(const std::string& script, const std::string& path) {
    const file input = open_temporary_file();
    const file output = open_temporary_file();
    write_and_flush(input.get(), script, "a temporary file");
    ::lseek(::fileno(input.get()), 0, SEEK_SET);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ::fileno(input.get()), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ::fileno(output.get()), STDOUT_FILENO);
    std::string program = "gnuplot";
    std::string no_startup_files = "--default-settings";
    const std::array<char*, 3> arguments{program.data(), no_startup_files.data(), nullptr};
    pid_t child_pid = 0;
    const int error =
        ::posix_spawnp(&child_pid, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) os::throw_system_error("plots need gnuplot (package gnuplot-nox)", error);
    if (int status = 0; ::waitpid(child_pid, &status, 0) != child_pid || status != 0) {
        throw std::runtime_error{"gnuplot failed to generate " + path};
    }

    std::string svg_text(static_cast<std::size_t>(::lseek(::fileno(output.get()), 0, SEEK_END)), '\0');
    if (::pread(::fileno(output.get()), svg_text.data(), svg_text.size(), 0) != std::ssize(svg_text)) {
        os::throw_system_error("cannot read a temporary file");
    }
    write_and_flush(open_file(path, "we").get(), svg_text, path);
}

/// Returns the maximum level in each of `slice_count` equal time slices, so that short spikes remain visible.
std::vector<double> compute_peak_levels(stored_trace& trace, const std::string& detector,
                                        const scoring_settings& settings, std::size_t slice_count) {
    assert(slice_count > 0);
    std::vector<double> peaks(slice_count);
    const duration slice_duration = trace.get_summary().length / static_cast<std::int64_t>(slice_count) + 1ns;
    std::optional<duration> first_arrival_time;
    scorer detector_scorer{detector, settings};
    const auto handle_gap = [&](const heartbeat& sample, const detect::forecast& forecast) {
        const duration gap_end = sample.arrival_time - *first_arrival_time;
        const duration gap_start = gap_end - sample.gap;
        assert(gap_start >= 0ns && gap_end / slice_duration < std::ssize(peaks));
        for (auto index = gap_start / slice_duration; index <= gap_end / slice_duration; ++index) {
            double& peak = peaks[static_cast<std::size_t>(index)];
            peak = std::max(
                peak, forecast.curve.level_at(std::min((index + 1) * slice_duration, gap_end) - gap_start));
        }
    };
    trace.replay_heartbeats([&](std::span<const heartbeat> batch) {
        if (!first_arrival_time) first_arrival_time = batch.front().arrival_time;
        detector_scorer.process_batch(batch, handle_gap);
    });
    return peaks;
}

}  // namespace

void plot_tradeoff(stored_trace& trace, std::span<const std::string> detectors,
                   const scoring_settings& settings, const std::string& path) {
    assert(!detectors.empty());
    std::vector<score> configured_scores;
    duration max_timeout = 10 * settings.interval;
    for (const auto& detector : detectors) {
        configured_scores.push_back(trace.compute_score(detector, settings));
        max_timeout = std::max(max_timeout, configured_scores.back().get_mean_timeout() * 11 / 10);
    }
    const auto to_detection_ms = [&](duration timeout) {
        return to_real(timeout + trace.get_summary().mean_delay) / 1e6;
    };
    const double zero_rate_position =
        0.5 / configured_scores.front().get_observed_hours();  // a logarithmic axis has no zero
    double max_rate = 20 * zero_rate_position;
    double min_rate = HUGE_VAL;
    const auto format_data_row = [&](const score& result_score) {
        const double rate = std::max(result_score.get_mistakes_per_hour(), zero_rate_position);
        if (result_score.get_mean_timeout() > settings.interval * 5 / 4) max_rate = std::max(max_rate, rate);
        if (result_score.get_mean_timeout() <= max_timeout) min_rate = std::min(min_rate, rate);
        return fmt::format("{} {}\n", to_detection_ms(result_score.get_mean_timeout()), rate);
    };

    std::string script = format_plot_preamble(460 + 18 * detectors.size());
    std::vector<std::string> curves;
    for (std::size_t index = 0; index < detectors.size(); ++index) {
        script += fmt::format("$set{} << END\n{}END\n$line{} << END\n", index,
                              format_data_row(configured_scores[index]), index);
        for (const score& result_score : sweep_main_setting(trace, detectors[index], settings, max_timeout))
            script += format_data_row(result_score);
        script += "END\n";
        curves.push_back(
            fmt::format("$line{0} with lines linewidth 2 linecolor '{1}' title '{2}', "
                        "$set{0} with points pointtype 7 linecolor '{1}' notitle",
                        index, get_colour(index), detectors[index]));
    }
    script += fmt::format(
        "set clip two\nset key below left reverse Left vertical maxrows 99\nset xlabel 'mean detection time "
        "(ms)'\n"
        "set ylabel 'mistakes per hour'\nset ytics add ('none' {})\nplot [{}:{}] [{}:{}] {}\n",
        zero_rate_position, to_detection_ms(settings.interval), to_detection_ms(max_timeout),
        std::max(0.9 * zero_rate_position, min_rate / 2), 1.5 * max_rate, fmt::join(curves, ", "));
    run_gnuplot(script, path);
}

void plot_levels(stored_trace& trace, std::span<const std::string> detectors,
                 const scoring_settings& settings, const std::string& path) {
    assert(!detectors.empty());
    constexpr std::size_t slice_count = 1500;
    const double trace_seconds = to_real(std::max(trace.get_summary().length, duration{1ms})) / 1e9;
    std::string script = format_plot_preamble(220 * detectors.size());
    script += fmt::format(
        "set xlabel 'seconds'\nset ylabel 'level'\nset ytics (0.1, 1, 3, 8, 30, 100)\nunset mytics\n"
        "set multiplot layout {},1\n",
        detectors.size());
    for (std::size_t index = 0; index < detectors.size(); ++index) {
        script += "$level << END\n";
        for (double slice_index = 0;
             const double peak : compute_peak_levels(trace, detectors[index], settings, slice_count)) {
            script += fmt::format("{} {:.4g}\n", slice_index++ * trace_seconds / slice_count,
                                  std::clamp(peak, 0.1, 200.0));
        }
        script += fmt::format(
            "END\nset title '{}'\nplot [0:{}] [0.1:200] $level with lines linecolor '{}' notitle\n",
            detectors[index], trace_seconds, get_colour(index));
    }
    run_gnuplot(script + "unset multiplot\n", path);
}

}  // namespace systole::trace
