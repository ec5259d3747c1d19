#include "tools/systole/trace/report.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cassert>

namespace systole::trace {
namespace {

using json = nlohmann::ordered_json;
using optional_duration = std::optional<duration>;  ///< nullopt for a mean of no samples

optional_duration get_if_scored(const score& result_score, duration value) {
    return result_score.gap_count > 0 ? optional_duration{value} : std::nullopt;
}

optional_duration compute_mean_per_mistake(const score& result_score, duration total) {
    return result_score.mistake_count > 0
               ? optional_duration{total / static_cast<std::int64_t>(result_score.mistake_count)}
               : std::nullopt;
}

json make_json(optional_duration value) { return value ? json(value->count()) : json(); }
std::string format_measurement(optional_duration value) { return value ? to_text(*value) : "-"; }
std::string format_rate(double rate) {
    return rate >= 100 ? fmt::format("{:.0f}", rate) : fmt::format("{:.3g}", rate);
}

json make_json(const score& result_score, const trace_summary& summary) {
    return {{"mistakes", result_score.mistake_count},
            {"mean_timeout_ns", make_json(get_if_scored(result_score, result_score.get_mean_timeout()))},
            {"longest_timeout_ns", make_json(get_if_scored(result_score, result_score.max_timeout))},
            {"detection_time_ns",
             make_json(get_if_scored(result_score, result_score.get_mean_timeout() + summary.mean_delay))},
            {"mistakes_per_hour", result_score.get_mistakes_per_hour()},
            {"mistake_duration_ns",
             make_json(compute_mean_per_mistake(result_score, result_score.mistake_duration))},
            {"mistake_recurrence_ns",
             make_json(compute_mean_per_mistake(result_score, result_score.observed_duration))},
            {"query_accuracy", result_score.get_query_accuracy()},
            {"scored_ns", result_score.observed_duration.count()}};
}

/// Right-aligns every column except the last, which is text. All rows must have the same number of cells.
std::string format_table(const std::vector<std::vector<std::string>>& rows) {
    assert(!rows.empty() && !rows.front().empty());
    std::vector<std::size_t> widths(rows.front().size() - 1);
    for (const auto& cells : rows) {
        assert(cells.size() == widths.size() + 1);
        for (std::size_t index = 0; index < widths.size(); ++index) {
            widths[index] = std::max(widths[index], cells[index].size());
        }
    }
    std::string text;
    for (const auto& cells : rows) {
        for (std::size_t index = 0; index < widths.size(); ++index) {
            text += fmt::format("{:>{}}  ", cells[index], widths[index]);
        }
        text += cells.back() + '\n';
    }
    return text;
}

std::string format_configuration(const trial& trial_result, duration interval, std::string_view prefix) {
    const std::string interval_text = to_text(interval);
    return fmt::format(
        "{0}interval = \"{1}\"\n{0}detector = \"{2}\"\n", prefix,
        parse_duration(interval_text) == interval ? interval_text : fmt::format("{}ns", interval.count()),
        trial_result.detector_spec);
}

std::string format_evidence(const trial& trial_result, const trace_summary& summary) {
    const auto format_line = [&](std::string_view label, const score& result_score) {
        return fmt::format("#   {} {}: {} mistakes, {} an hour; detects in {} on average, {} at most\n",
                           label, to_text(result_score.observed_duration), result_score.mistake_count,
                           format_rate(result_score.get_mistakes_per_hour()),
                           to_text(result_score.get_mean_timeout() + summary.mean_delay),
                           to_text(result_score.max_timeout + summary.mean_delay));
    };
    return format_line("fitted on the first", trial_result.training_score) +
           format_line("checked on the last", trial_result.validation_score);
}

}  // namespace

std::string format_text(const replay_request& request, const replay_result& result) {
    const trace_summary& summary = result.summary;
    std::string text =
        fmt::format("{} heartbeats in {} at an interval of {}; {} lost, {} duplicated or overtaken\n",
                    summary.heartbeat_count, to_text(summary.length), to_text(result.interval),
                    summary.lost_count, summary.ignored_count);
    if (summary.missed_count > 0)
        text += fmt::format("The recorder fell behind {} times; those gaps are not scored.\n",
                            summary.missed_count);

    std::vector<std::vector<std::string>> rows{
        {"mean", "longest", "detection", "", "mistakes", "mistake", "mistake", "query", ""},
        {"timeout", "timeout", "time", "mistakes", "per hour", "duration", "recurrence", "accuracy",
         "detector"}};
    std::string details;
    for (const auto& [detector_spec, result_score, final_forecast, mistakes] : result.detectors) {
        rows.push_back(
            {format_measurement(get_if_scored(result_score, result_score.get_mean_timeout())),
             format_measurement(get_if_scored(result_score, result_score.max_timeout)),
             format_measurement(
                 get_if_scored(result_score, result_score.get_mean_timeout() + summary.mean_delay)),
             std::to_string(result_score.mistake_count), format_rate(result_score.get_mistakes_per_hour()),
             format_measurement(compute_mean_per_mistake(result_score, result_score.mistake_duration)),
             format_measurement(compute_mean_per_mistake(result_score, result_score.observed_duration)),
             fmt::format("{:.6f}", result_score.get_query_accuracy()), detector_spec});
        if (request.silence) {
            details += fmt::format("{}: level {:.6g} after a silence of {}; suspects after {}\n",
                                   detector_spec, final_forecast.curve.level_at(*request.silence),
                                   to_text(*request.silence), to_text(final_forecast.suspect_after));
        }
        for (const auto& [start_time, end_time] : mistakes) {
            details += fmt::format("{}: false suspicion for {} from {}ns\n", detector_spec,
                                   to_text(end_time - start_time), start_time.count());
        }
    }
    for (const auto& reason : result.exclusion_reasons) details += reason + '\n';
    return text + '\n' + format_table(rows) + (details.empty() ? "" : '\n' + details);
}

std::string format_json(const replay_request& request, const replay_result& result) {
    json reports = json::array();
    for (const auto& [detector_spec, result_score, final_forecast, mistakes] : result.detectors) {
        json report{{"detector", detector_spec},
                    {"interval_ns", result.interval.count()},
                    {"heartbeats", result.summary.heartbeat_count},
                    {"ignored", result.summary.ignored_count},
                    {"lost", result.summary.lost_count},
                    {"missed", result.summary.missed_count},
                    {"final_timeout_ns", final_forecast.suspect_after.count()}};
        report.update(make_json(result_score, result.summary));
        if (request.silence) report["level"] = final_forecast.curve.level_at(*request.silence);
        if (request.should_list_mistakes) report["suspicions"] = json::array();
        for (const auto& [start_time, end_time] : mistakes) {
            report["suspicions"].push_back({{"from_ns", start_time.count()}, {"until_ns", end_time.count()}});
        }
        reports.push_back(std::move(report));
    }
    return (request.detectors.size() == 1 ? reports.front() : reports).dump() + '\n';
}

std::string format_text(const tune_request& request, const tune_result& result) {
    assert(result.verdict != tune_verdict::met || result.recommendations.size() == 1);
    const auto format_target = [](duration detection_time, double rate) {
        return fmt::format("detection within {} and at most {} mistakes an hour", to_text(detection_time),
                           format_rate(rate));
    };
    const std::string target_text = format_target(request.max_detection_time, request.mistakes_per_hour);
    if (result.verdict == tune_verdict::met) {
        const trial& trial_result = result.recommendations.front().trial_result;
        return fmt::format("# For {}:\n{}[defaults]\n{}", target_text,
                           format_evidence(trial_result, result.summary),
                           format_configuration(trial_result, result.interval, ""));
    }
    std::string text;
    if (result.verdict == tune_verdict::cannot_be_met) {
        text = fmt::format("# The requirement of {} cannot be met on this trace.\n", target_text);
    } else {
        text = fmt::format("# The trace is too short to tell whether it allows {}.\n", target_text);
    }
    if (const double required_ns = result.required_hours * to_real(1h);
        required_ns > to_real(result.summary.length)) {
        text += fmt::format("# It spans {}; proving that rate requires at least {}.\n",
                            to_text(result.summary.length),
                            required_ns < to_real(1000h) ? to_text(from_real(required_ns))
                                                         : format_rate(result.required_hours) + "h");
    }
    for (const auto& [trial_result, detection_time, rate] : result.recommendations) {
        text +=
            fmt::format("#\n# The nearest that can be met is {}:\n{}{}", format_target(detection_time, rate),
                        format_evidence(trial_result, result.summary),
                        format_configuration(trial_result, result.interval, "# "));
    }
    return text;
}

std::string format_json(const tune_request& /*request*/, const tune_result& result) {
    assert(result.verdict != tune_verdict::met || result.recommendations.size() == 1);
    static constexpr std::array verdict_names{"met", "cannot_be_met", "too_short"};
    json report{{"verdict", verdict_names[static_cast<std::size_t>(result.verdict)]},
                {"interval_ns", result.interval.count()},
                {"hours_needed", result.required_hours}};
    json recommendations = json::array();
    for (const auto& [trial_result, detection_time, rate] : result.recommendations) {
        recommendations.push_back({{"detector", trial_result.detector_spec},
                                   {"detect_within_ns", detection_time.count()},
                                   {"mistakes_per_hour", rate},
                                   {"fitted", make_json(trial_result.training_score, result.summary)},
                                   {"checked", make_json(trial_result.validation_score, result.summary)}});
    }
    if (result.verdict == tune_verdict::met) {
        report.update(recommendations.front());
    } else {
        report["nearest"] = recommendations;
    }
    return report.dump() + '\n';
}

}  // namespace systole::trace
