#include "tools/systole/trace/replay.hpp"

#include <fmt/core.h>

#include <cassert>
#include <deque>
#include <filesystem>

#include "tools/systole/trace/parameter_search.hpp"
#include "tools/systole/trace/plot.hpp"

namespace systole::trace {
namespace {

/// A `heartbeat_sink` that scores several detectors on the same heartbeats.
class scorer_set {
public:
    scorer_set(std::span<const std::string> detectors, const scoring_settings& settings,
               bool should_list_mistakes)
        : should_list_mistakes_{should_list_mistakes} {
        for (const auto& detector_spec : detectors) {
            try {
                scorers_.emplace_back(detector_spec, settings);
            } catch (const std::invalid_argument& error) {
                throw std::runtime_error{fmt::format("--detector: {}", error.what())};
            }
            results_.push_back({.detector_spec = detector_spec});
        }
    }

    void operator()(std::span<const heartbeat> batch) {
        for (std::size_t index = 0; index < scorers_.size(); ++index) {
            scorers_[index].process_batch(
                batch, [&](const heartbeat& sample, const detect::forecast& forecast) {
                    if (!should_list_mistakes_ || sample.gap <= forecast.suspect_after) return;
                    results_[index].mistakes.push_back(
                        {sample.arrival_time - (sample.gap - forecast.suspect_after), sample.arrival_time});
                });
        }
    }

    std::vector<detector_result> finish() {
        for (std::size_t index = 0; index < scorers_.size(); ++index) {
            results_[index].result_score = scorers_[index].take_score();
            results_[index].final_forecast = scorers_[index].get_forecast();
        }
        return std::move(results_);
    }

private:
    bool should_list_mistakes_;
    std::deque<scorer> scorers_;
    std::vector<detector_result> results_;
};

void require_scored_gap(const trace_summary& summary, std::uint64_t warmup_count) {
    assert(summary.heartbeat_count > 0);
    if (summary.heartbeat_count - 1 > warmup_count) return;
    throw std::runtime_error{
        fmt::format("no gap is left to score: the trace has {} heartbeats and --warmup is {}",
                    summary.heartbeat_count, warmup_count)};
}

replay_result replay_streaming(const replay_request& request, std::span<const std::string> detectors) {
    replay_result result{};
    std::optional<scorer_set> scorers;
    result.summary = read_trace(request.source, [&](std::span<const heartbeat> batch) {
        if (!scorers) {
            result.interval = resolve_interval(request.interval, batch.front().announced_interval);
            scorers.emplace(detectors, scoring_settings{result.interval, request.warmup_count},
                            request.should_list_mistakes);
        }
        (*scorers)(batch);
    });
    // Without a warm-up, even a single heartbeat has a result: the final timeout.
    if (request.warmup_count > 0) require_scored_gap(result.summary, request.warmup_count);
    assert(scorers);  // read_trace throws unless it delivered a heartbeat
    result.detectors = scorers->finish();
    return result;
}

replay_result replay_stored(const replay_request& request, std::vector<std::string> detectors) {
    stored_trace trace{request.source};
    require_scored_gap(trace.get_summary(), request.warmup_count);
    replay_result result{trace.get_summary(),
                         resolve_interval(request.interval, trace.get_summary().first_announced_interval)};
    const scoring_settings settings{result.interval, request.warmup_count};
    if (request.mean_timeout) {
        for (const auto& detector : std::exchange(detectors, {})) {
            try {
                detectors.push_back(fit_mean_timeout(trace, detector, settings, *request.mean_timeout));
            } catch (const std::range_error& error) {
                if (!request.detectors.empty()) throw;
                result.exclusion_reasons.emplace_back(error.what());
            }
        }
        if (detectors.empty()) throw std::range_error{result.exclusion_reasons.front()};
    }
    scorer_set scorers{detectors, settings, request.should_list_mistakes};
    trace.replay_heartbeats(std::ref(scorers));
    result.detectors = scorers.finish();
    if (!request.tradeoff_plot_path.empty())
        plot_tradeoff(trace, detectors, settings, request.tradeoff_plot_path);
    if (!request.level_plot_path.empty()) plot_levels(trace, detectors, settings, request.level_plot_path);
    return result;
}

}  // namespace

replay_result replay_trace(const replay_request& request) {
    std::vector<std::string> detectors = request.detectors;
    if (detectors.empty())
        detectors.assign(detect::all_detectors::names.begin(), detect::all_detectors::names.end());
    for (const auto& plot_path : {request.tradeoff_plot_path, request.level_plot_path}) {
        if (std::error_code ignored_error;
            std::filesystem::equivalent(plot_path, request.source.path, ignored_error)) {
            throw std::runtime_error{"the plot would overwrite the trace " + plot_path};
        }
    }
    if (request.mean_timeout || !request.tradeoff_plot_path.empty() || !request.level_plot_path.empty()) {
        return replay_stored(request, std::move(detectors));
    }
    return replay_streaming(request, detectors);
}

}  // namespace systole::trace
