#include "tools/systole/trace/tune.hpp"

#include "tools/systole/trace/parameter_search.hpp"

namespace systole::trace {
namespace {

/// A setting is fitted to this fraction of `max_detection_time`, so that it also holds on the validation
/// half.
constexpr double headroom = 0.95;

/// Byar's approximation to a quantile of the gamma distribution, which bounds the mean of a Poisson count.
double compute_poisson_bound(double count, double sigmas) noexcept {
    return count == 0 ? 0 : count * std::pow(1 - 1 / (9 * count) + sigmas / (3 * std::sqrt(count)), 3);
}
double compute_upper_bound(std::uint64_t observed_count) noexcept {
    return compute_poisson_bound(static_cast<double>(observed_count) + 1, 1.645);
}
double compute_lower_bound(std::uint64_t observed_count) noexcept {
    return compute_poisson_bound(static_cast<double>(observed_count), -1.645);
}

/// Rounds up to three significant digits, so that a recommendation still holds as printed.
double round_up(double value) noexcept {
    const double rounding_unit = std::pow(10, std::floor(std::log10(value)) - 2);
    return std::ceil(value / rounding_unit) * rounding_unit;
}

/// Searches for a detector setting that meets a detection time and a mistake rate.
///
/// Each trial runs a spec over the whole trace and scores the two halves separately: training, then
/// validation. For each detector in order of preference, bisection finds the longest timeout that meets the
/// detection time on the training half. The first such setting whose mistake rate also holds on the
/// validation half, with 95% confidence for a Poisson count, is the result.
///
/// If there is none, the verdict is `cannot_be_met` when the trace refutes every candidate with the same
/// confidence, and `too_short` otherwise. Up to two alternatives are then recommended: the lowest rate at the
/// requested detection time, and the shortest detection time at the requested rate.
class tuner {
public:
    explicit tuner(const tune_request& request)
        : request_{request},
          interval_{resolve_interval(request.interval, trace_.get_summary().first_announced_interval)} {}

    tune_result run() {
        tune_result result{tune_verdict::too_short, trace_.get_summary(), interval_};
        result.required_hours = 2 * compute_upper_bound(0) / request_.mistakes_per_hour;
        if (trace_.get_summary().heartbeat_count < 4) return result;

        // `fixed` is preferred: it meets the detection time for every crash, and the others only on average.
        const auto detectors = request_.detectors.empty()
                                   ? std::vector<std::string>{"fixed", "default", "phi:pause=0s", "chen"}
                                   : request_.detectors;
        std::optional<trial> best_at_target_time;
        bool is_target_refuted = true;
        for (const auto& detector : detectors) {
            const auto candidate = find_max_timeout_setting(detector);
            if (!candidate) continue;
            if (candidate->compute_rate_bound() <= request_.mistakes_per_hour) {
                result.verdict = tune_verdict::met;
                result.recommendations = {
                    {*candidate, request_.max_detection_time, request_.mistakes_per_hour}};
                return result;
            }
            is_target_refuted = is_target_refuted && is_refuted(*candidate);
            if (!best_at_target_time ||
                candidate->compute_rate_bound() < best_at_target_time->compute_rate_bound())
                best_at_target_time = candidate;
        }
        if (is_target_refuted) result.verdict = tune_verdict::cannot_be_met;
        if (best_at_target_time)
            result.recommendations.push_back({*best_at_target_time, request_.max_detection_time,
                                              round_up(best_at_target_time->compute_rate_bound())});

        // If no setting meets the detection time, also relax the rate to the lowest that the trace can prove.
        const double min_provable_rate =
            round_up(compute_upper_bound(0) / run_trial("fixed").validation_score.get_observed_hours());
        const double rate = best_at_target_time ? request_.mistakes_per_hour
                                                : std::max(request_.mistakes_per_hour, min_provable_rate);
        std::optional<trial> best_at_target_rate;
        for (const auto& detector : detectors) {
            const auto candidate = find_min_timeout_setting(detector, rate);
            if (candidate &&
                (!best_at_target_rate || compute_required_detection_time(*candidate) <
                                             compute_required_detection_time(*best_at_target_rate)))
                best_at_target_rate = candidate;
        }
        if (best_at_target_rate) {
            // Add 0.2%: a later fit to this time selects the nearest spec below it.
            const duration detection_time =
                from_real(round_up(1.002 * to_real(compute_required_detection_time(*best_at_target_rate))));
            result.recommendations.push_back({*best_at_target_rate, detection_time, rate});
        }
        return result;
    }

private:
    trial run_trial(const std::string& detector_spec) {
        // As in the engine, never suspect a peer within its announced interval.
        scorer detector_scorer{detector_spec, {.interval = interval_, .announced_interval = interval_}};
        const auto process_batch = [&](std::span<const heartbeat> batch) {
            detector_scorer.process_batch(batch);
        };
        const std::uint64_t midpoint_index = trace_.get_summary().heartbeat_count / 2;
        trace_.replay_heartbeats(process_batch, 0, midpoint_index);
        const score training_score = detector_scorer.take_score();
        trace_.replay_heartbeats(process_batch, midpoint_index);
        return {detector_spec, training_score, detector_scorer.take_score()};
    }

    [[nodiscard]] duration compute_training_detection_time(const trial& candidate) const {
        return from_real(
            to_real(candidate.training_score.get_mean_timeout() + trace_.get_summary().mean_delay) /
            headroom);
    }
    [[nodiscard]] duration compute_required_detection_time(const trial& candidate) const {
        return std::max(compute_training_detection_time(candidate),
                        candidate.validation_score.get_mean_timeout() + trace_.get_summary().mean_delay);
    }

    /// Whether the whole trace shows, with 95% confidence, that `candidate` exceeds the requested mistake
    /// rate.
    [[nodiscard]] bool is_refuted(const trial& candidate) const {
        return compute_lower_bound(candidate.training_score.mistake_count +
                                   candidate.validation_score.mistake_count) >
               request_.mistakes_per_hour * (candidate.training_score.get_observed_hours() +
                                             candidate.validation_score.get_observed_hours());
    }

    /// Returns the longest timeout that meets the detection time on the training half, or nullopt if there is
    /// none or it fails on the validation half.
    std::optional<trial> find_max_timeout_setting(const std::string& detector) {
        std::optional<trial> best_trial;
        parameter_search{detector, interval_}.bisect([&](const std::string& detector_spec) {
            const trial candidate = run_trial(detector_spec);
            if (compute_training_detection_time(candidate) > request_.max_detection_time) return true;
            best_trial = candidate;
            return false;
        });
        return best_trial && compute_required_detection_time(*best_trial) <= request_.max_detection_time
                   ? best_trial
                   : std::nullopt;
    }

    /// Returns the shortest timeout whose rate bound is at most `rate` mistakes per hour, or nullopt.
    std::optional<trial> find_min_timeout_setting(const std::string& detector, double rate) {
        std::optional<trial> best_trial;
        parameter_search{detector, interval_}.bisect([&](const std::string& detector_spec) {
            const trial candidate = run_trial(detector_spec);
            if (candidate.compute_rate_bound() > rate) return false;
            best_trial = candidate;
            return true;
        });
        return best_trial;
    }

    const tune_request& request_;
    stored_trace trace_{request_.source};
    duration interval_;
};

}  // namespace

double trial::compute_rate_bound() const noexcept {
    return std::max(
        training_score.get_mistakes_per_hour(),
        compute_upper_bound(validation_score.mistake_count) / validation_score.get_observed_hours());
}

tune_result tune_detectors(const tune_request& request) {
    if (!std::isnormal(request.mistakes_per_hour) || request.mistakes_per_hour < 0) {
        throw std::runtime_error{
            "--mistakes-per-hour must be above 0, since no finite trace can prove a rate of 0"};
    }
    return tuner{request}.run();
}

}  // namespace systole::trace
