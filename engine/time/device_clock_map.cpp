#include "engine/time/device_clock_map.hpp"

#include <bit>
#include <cassert>
#include <span>
#include <utility>

namespace systole {
namespace {

constexpr duration min_period = 1ms;
constexpr duration max_period = 250ms;

/// The map locks once its samples span this much time and this many periods.
constexpr duration min_fit_span = 1s;
constexpr std::size_t min_fit_period_count = 6;

/// Limits the error that slewing adds to a 10 ms interval to 0.4 us.
constexpr double max_slew_rate = 40e-6;

/// A period's best sample that maps this far before its window is a clock step; drift cannot explain it.
constexpr duration min_backward_step = 50us;

/// After this many steps without a fit, the rate has changed or there are several clocks: start again.
constexpr int max_consecutive_steps = 3;

}  // namespace

void device_clock_map::add_sample(std::uint64_t ticks, window bounds) noexcept {
    const sample new_sample{ticks, bounds};
    if (is_locked_ && !is_within(map_ticks(ticks), bounds)) [[unlikely]] {
        handle_wraparound(new_sample);
        if (!is_within(map_ticks(ticks), bounds)) handle_clock_step(new_sample);
    } else if (!is_locked_ && static_cast<std::int64_t>(ticks - last_ticks_) < 0) {
        *this = {};
    }
    last_ticks_ = ticks;
    if (!candidate_ || fitted_line_.compute_delay(new_sample) < fitted_line_.compute_delay(*candidate_))
        candidate_ = new_sample;
    if (bounds.latest_time >= period_end_time_) close_period(new_sample);
}

// A counter narrower than 64 bits is in the upper half of its range before it wraps, which gives its width.
void device_clock_map::handle_wraparound(const sample& new_sample) noexcept {
    const auto width = static_cast<unsigned>(std::bit_width(last_ticks_));
    if (width == 64) return;
    const std::uint64_t wrap = std::uint64_t{1} << width;
    if (!is_within(map_ticks(new_sample.ticks + wrap), new_sample.bounds)) return;
    for (sample& point : min_delay_samples_) point.ticks -= wrap;
    if (candidate_) candidate_->ticks -= wrap;
    fitted_line_.ticks -= wrap;
    output_line_.ticks -= wrap;
    last_wrap_ = wrap;
}

// A step keeps the rate, so intervals are accurate again at once. The new offset is an estimate that errs
// early, because callers clamp a timestamp that is later than the poll that received the packet.
void device_clock_map::handle_clock_step(const sample& new_sample) noexcept {
    if (++steps_since_fit_ >= max_consecutive_steps) {
        *this = {};
        return;
    }
    const instant estimated_time =
        std::max(new_sample.bounds.earliest_time, new_sample.bounds.latest_time - early_tolerance / 4) -
        2 * margin_;
    fitted_line_ = output_line_ = {new_sample.ticks, estimated_time, fitted_line_.rate};
    slew_ = 0;
    period_count_ = 0;
    candidate_.reset();
}

void device_clock_map::close_period(const sample& new_sample) noexcept {
    assert(candidate_.has_value());
    const sample best_sample = *std::exchange(candidate_, std::nullopt);
    if (is_locked_ && period_count_ >= min_fit_period_count &&
        fitted_line_.evaluate(best_sample.ticks) < best_sample.bounds.earliest_time - min_backward_step)
        return handle_clock_step(new_sample);
    if (period_count_ > 0 && best_sample.ticks == min_delay_samples_[period_count_ - 1].ticks) return;
    if (period_count_ == min_delay_samples_.size()) {
        std::shift_left(min_delay_samples_.begin(), min_delay_samples_.end(), 1);
        --period_count_;
    }
    min_delay_samples_[period_count_++] = best_sample;

    // Comparing delays within a period needs a rate, so periods grow only as the rate estimate improves.
    const duration span = best_sample.bounds.latest_time - min_delay_samples_[0].bounds.latest_time;
    period_end_time_ = new_sample.bounds.latest_time +
                       (is_locked_ ? max_period : std::clamp(span / 4, min_period, max_period));
    const bool has_enough_samples = span >= min_fit_span && period_count_ >= min_fit_period_count;
    if (period_count_ < 2 || (is_locked_ && !has_enough_samples)) return;
    const line edge = fit_lower_hull_edge();
    if (!is_locked_) fitted_line_ = edge;
    if (!has_enough_samples) return;

    const auto is_on_edge = [&](const sample& point) {
        return is_within(edge.evaluate(point.ticks), point.bounds);
    };
    if (edge.rate <= 0 ||
        !std::ranges::all_of(std::span{min_delay_samples_}.first(period_count_), is_on_edge)) {
        *this = {};
        return;
    }
    fitted_line_ = edge;
    steps_since_fit_ = 0;
    margin_ = compute_uncertainty();
    const instant target_time = edge.evaluate(new_sample.ticks) - margin_;
    const instant current_time = std::exchange(is_locked_, true) ? map_ticks(new_sample.ticks) : target_time;
    output_line_ = {new_sample.ticks, current_time, edge.rate};
    slew_ = std::clamp(to_real(target_time - current_time) / slew_length, -max_slew_rate, max_slew_rate);
}

// Of all lines below the samples, the hull edge under their midpoint minimises the sum of the delays.
device_clock_map::line device_clock_map::fit_lower_hull_edge() const noexcept {
    assert(period_count_ >= 2);
    const auto make_line = [&](std::size_t first_index, std::size_t second_index) {
        const sample& first = min_delay_samples_[first_index];
        const sample& second = min_delay_samples_[second_index];
        return line{first.ticks, first.bounds.latest_time,
                    to_real(second.bounds.latest_time - first.bounds.latest_time) /
                        static_cast<double>(static_cast<std::int64_t>(second.ticks - first.ticks))};
    };
    const std::uint64_t origin = min_delay_samples_[0].ticks;
    const std::uint64_t middle = (min_delay_samples_[period_count_ - 1].ticks - origin) / 2;
    for (std::size_t vertex_index = 0;;) {
        std::size_t next_index = vertex_index + 1;
        for (std::size_t candidate_index = next_index + 1; candidate_index < period_count_;
             ++candidate_index) {
            if (make_line(vertex_index, candidate_index).rate <= make_line(vertex_index, next_index).rate)
                next_index = candidate_index;
        }
        if (next_index + 1 == period_count_ || min_delay_samples_[next_index].ticks - origin > middle)
            return make_line(vertex_index, next_index);
        vertex_index = next_index;
    }
}

// Even the best samples include some delay. Their scatter above the fitted line estimates it.
duration device_clock_map::compute_uncertainty() const noexcept {
    assert(period_count_ > 0);
    duration sum{};
    for (const sample& point : std::span{min_delay_samples_}.first(period_count_))
        sum += fitted_line_.compute_delay(point);
    return std::min<duration>(3us + 4 * sum / static_cast<std::int64_t>(period_count_), early_tolerance / 4);
}

}  // namespace systole
