#pragma once

#include <bit>
#include <cassert>
#include <cstdint>
#include <span>

#include "settings.hpp"

namespace systole::detect {

/// The range to which gaps are clamped. Clamping limits the effect of an outage on a window, and unlike
/// discarding it lets the detector adapt to a permanent change.
struct sample_bounds {
    duration min_sample;
    duration max_sample;
    int shift = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(max_sample.count()) >> 32));

    /// Reads the keys `min_sample` and `max_sample` from `options`, with the arguments as defaults. Throws
    /// std::invalid_argument unless min_sample <= max_sample and max_sample > 0.
    static sample_bounds from_settings(settings& options, duration min_sample, duration max_sample) {
        const sample_bounds bounds{options.parse_duration_option("min_sample", min_sample),
                                   options.parse_duration_option("max_sample", max_sample)};
        if (bounds.min_sample > bounds.max_sample || bounds.max_sample == 0ns) {
            throw std::invalid_argument{"max_sample (" + to_text(bounds.max_sample) +
                                        ") must be positive and at least min_sample (" +
                                        to_text(bounds.min_sample) + ")"};
        }
        return bounds;
    }

    [[nodiscard]] duration clamp(duration gap) const noexcept {
        return std::clamp(gap, min_sample, max_sample);
    }

    /// Returns the clamped `gap` in units of `get_unit()` ns. The unit makes `max_sample` fit in 32 bits.
    [[nodiscard]] std::uint32_t pack_sample(duration gap) const noexcept {
        return static_cast<std::uint32_t>(clamp(gap).count() >> shift);
    }

    [[nodiscard]] double get_unit() const noexcept { return 1 << shift; }
};

/// A ring buffer of the latest samples, in storage that the caller owns. `window_size` is an argument and not
/// a member, because it is the same for all peers of a spec and a detector must fit in one cache line.
class sample_window {
public:
    /// Reads the key `window` from `options`. Throws std::invalid_argument if it is out of range.
    static std::uint32_t parse_size(settings& options) {
        return options.parse_number_option<std::uint32_t>("window", 100, 1, 65'535);
    }

    explicit sample_window(std::span<std::uint32_t> storage) noexcept : samples_{storage.data()} {}

    void clear() noexcept { size_ = next_index_ = 0; }

    /// Appends `sample`. Returns the evicted sample, or 0 if the window was not full. `window_size` must fit
    /// the storage and must not change until the next `clear`.
    std::uint32_t push(std::uint32_t sample, std::uint32_t window_size) noexcept {
        assert(next_index_ < window_size && size_ <= window_size && window_size <= UINT16_MAX);
        const std::uint32_t evicted_sample = size_ == window_size ? samples_[next_index_] : 0;
        if (size_ < window_size) ++size_;
        samples_[next_index_] = sample;
        if (++next_index_ == window_size) next_index_ = 0;
        return evicted_sample;
    }

    [[nodiscard]] std::uint16_t size() const noexcept { return size_; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

    /// Returns the element that the next `push` writes. In a full window it holds the oldest sample.
    [[nodiscard]] const std::uint32_t* get_next_slot() const noexcept { return samples_ + next_index_; }

private:
    std::uint32_t* samples_;
    std::uint16_t size_ = 0;
    std::uint16_t next_index_ = 0;
};

}  // namespace systole::detect
