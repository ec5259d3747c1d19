#include "tools/systole/trace/parameter_search.hpp"

#include <fmt/format.h>

#include <cassert>

namespace systole::trace {

parameter_search::parameter_search(std::string_view detector, duration interval)
    : main_setting_{detect::spec{detector, interval}.get_main_setting()} {
    const auto [name, settings_text] = detect::spec::split_name(detector);
    spec_prefix_ = fmt::format("{}:{}=", name, main_setting_.key);
    const detect::settings parsed_settings{settings_text};
    for (const auto& [key, value] : parsed_settings.get_unused_options()) {
        if (key != main_setting_.key) spec_suffix_ += fmt::format(",{}={}", key, value);
    }
}

std::string parameter_search::format_spec(double position) const {
    assert(position >= 0 && position <= 1);
    assert(main_setting_.min_value > 0 && main_setting_.min_value <= main_setting_.max_value);
    const double value =
        std::exp(std::lerp(std::log(main_setting_.min_value), std::log(main_setting_.max_value), position));
    return spec_prefix_ +
           (main_setting_.is_duration ? to_text(from_real(value + 0.5)) : fmt::format("{:.5g}", value)) +
           spec_suffix_;
}

void parameter_search::bisect(const std::function<bool(const std::string&)>& is_above_target) const {
    for (double low = 0, high = 1;;) {
        const double middle = (low + high) / 2;
        const std::string text = format_spec(middle);
        if (text == format_spec(low) || text == format_spec(high)) return;
        (is_above_target(text) ? high : low) = middle;
    }
}

std::string fit_mean_timeout(stored_trace& trace, std::string_view detector, const scoring_settings& settings,
                             duration target_timeout) {
    std::string best_spec;
    duration nearest_timeout = duration::max();
    parameter_search{detector, settings.interval}.bisect([&](const std::string& detector_spec) {
        const duration mean_timeout = trace.compute_score(detector_spec, settings).get_mean_timeout();
        if (abs(mean_timeout - target_timeout) < abs(nearest_timeout - target_timeout)) {
            nearest_timeout = mean_timeout;
            best_spec = detector_spec;
        }
        return mean_timeout > target_timeout;
    });
    if (abs(nearest_timeout - target_timeout) <= target_timeout / 100) return best_spec;
    throw std::range_error{
        fmt::format("{} cannot reach a mean timeout of {} on this trace; the nearest is {}, with {}",
                    detector, to_text(target_timeout), to_text(nearest_timeout), best_spec)};
}

std::vector<score> sweep_main_setting(stored_trace& trace, std::string_view detector,
                                      const scoring_settings& settings, duration max_timeout) {
    const parameter_search search{detector, settings.interval};
    const auto evaluate_position = [&](double position) {
        return std::pair{position, trace.compute_score(search.format_spec(position), settings)};
    };
    std::vector points{evaluate_position(0), evaluate_position(1)};
    for (std::size_t index = 0; index + 1 < points.size();) {
        const auto& [low_position, low_score] = points[index];
        const auto& [high_position, high_score] = points[index + 1];
        const duration min_visible_timeout = std::max(low_score.get_mean_timeout(), settings.interval);
        const duration max_visible_timeout = std::min(high_score.get_mean_timeout(), max_timeout);
        const bool is_across_max_timeout = low_score.get_mean_timeout() < max_timeout &&
                                           high_score.get_mean_timeout() > max_timeout * 11 / 10;
        if ((is_across_max_timeout || max_visible_timeout > min_visible_timeout * 11 / 10) &&
            high_position - low_position > 1e-7) {
            points.insert(points.begin() + static_cast<std::ptrdiff_t>(index) + 1,
                          evaluate_position((low_position + high_position) / 2));
        } else {
            ++index;
        }
    }
    std::vector<score> scores;
    scores.reserve(points.size());
    for (const auto& point : points) scores.push_back(point.second);
    return scores;
}

}  // namespace systole::trace
