#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>

#include "engine/detect/prefetch.hpp"
#include "engine/os/mapping.hpp"
#include "engine/shard/scan_deadlines.hpp"
#include "engine/time/time.hpp"

namespace systole {

/// A timer structure with at most one deadline for each slot, and no tick: deadlines are exact.
///
/// Level 0 is a dense array of deadlines, indexed by slot. Each higher level has one value for every 64
/// values of the level below, up to a single root; a million slots need four such levels. Invariant: every
/// value is a lower bound on the 64 below it, but not necessarily their minimum.
///
/// Postponing or clearing a deadline keeps the invariant, so it is one store and leaves the upper levels
/// stale. That is the common case, because every heartbeat postpones a deadline. An earlier deadline lowers
/// the bounds on its path to the root.
///
/// pop_due() descends only into nodes whose bound has been reached, compares their 64 children with SIMD
/// instructions, and stores the true minimum on the way back. A stale bound therefore costs one scan, which
/// 64 slots share, and a wake-up that may find nothing due.
///
/// `Time` is `instant` or `observed_instant`. Single-threaded. Only the constructor allocates.
template <class Time>
class deadline_index {
public:
    struct entry {
        std::uint32_t slot;
        Time deadline;
    };

    /// All slots start without a deadline. Throws std::system_error if the memory cannot be mapped.
    explicit deadline_index(std::size_t slot_count) : values_{get_value_count(slot_count)} {
        std::ranges::fill(values_.to_span(), no_deadline);
        std::int64_t* next_level = values_.data();
        for (std::size_t width = slot_count; height_ == 0 || width > 1;
             width = get_parent_count(width), ++height_) {
            levels_[height_] = next_level;
            next_level += get_parent_count(width) * fanout;
        }
        assert(height_ < levels_.size() && next_level + 1 == values_.data() + values_.size());
        levels_[height_] = next_level;
    }

    void set(std::uint32_t slot, Time deadline) noexcept {
        const std::int64_t value = to_nanoseconds(deadline);
        get_leaf(slot) = value;
        if (value < levels_[1][slot / fanout]) update_lower_bounds(slot, value);
    }

    void set_if_earlier(std::uint32_t slot, Time deadline) noexcept {
        set(slot, std::min(deadline, get(slot)));
    }
    void clear(std::uint32_t slot) noexcept { get_leaf(slot) = no_deadline; }

    /// Returns Time::max() if `slot` has no deadline.
    [[nodiscard]] Time get(std::uint32_t slot) const noexcept { return Time{duration{get_leaf(slot)}}; }

    /// Returns a lower bound on all deadlines.
    [[nodiscard]] Time get_earliest() const noexcept { return Time{duration{*levels_[height_]}}; }

    void prefetch(std::uint32_t slot) const noexcept { prefetch_line(&levels_[0][slot]); }

    /// Clears deadlines at or before `now` and returns them, in slot order, as a prefix of `buffer`. The work
    /// per call is bounded, so more may be due while `get_earliest() <= now`. The next call resumes where
    /// this one stopped, so no slot starves.
    std::span<entry> pop_due(Time now, std::span<entry> buffer) noexcept {
        if (get_earliest() > now) return {};
        traversal state{to_nanoseconds(now), buffer, std::exchange(resume_slot_, 0)};
        visit_node(height_, 0, state);
        return buffer.first(state.entry_count);
    }

private:
    static constexpr std::size_t fanout = 64;
    static constexpr std::int64_t no_deadline = INT64_MAX;

    struct traversal {
        std::int64_t now;
        std::span<entry> buffer;
        std::size_t first_slot;
        std::size_t entry_count = 0;
        int remaining_scan_count = 64;
        bool is_interrupted = false;
    };

    static std::size_t get_parent_count(std::size_t width) noexcept {
        return std::max<std::size_t>(1, (width + fanout - 1) / fanout);
    }

    static std::size_t get_value_count(std::size_t slot_count) noexcept {
        const std::size_t parent_count = get_parent_count(slot_count);
        return parent_count * fanout + (parent_count == 1 ? 1 : get_value_count(parent_count));
    }

    [[nodiscard]] std::int64_t& get_leaf(std::uint32_t slot) const noexcept {
        assert(slot < static_cast<std::size_t>(levels_[1] - levels_[0]));
        return levels_[0][slot];
    }

    [[gnu::noinline]] void update_lower_bounds(std::size_t index, std::int64_t value) noexcept {
        for (std::size_t level = 1; level <= height_ && value < levels_[level][index /= fanout]; ++level) {
            levels_[level][index] = value;
        }
    }

    void visit_node(std::size_t level, std::size_t node, traversal& state) noexcept {
        std::int64_t* const children = levels_[level - 1];
        auto [due_mask, bound] = scan_deadlines(children + node * fanout, state.now);
        assert(levels_[level][node] <= bound);
        --state.remaining_scan_count;
        for (; due_mask != 0; due_mask &= due_mask - 1) {
            const std::size_t child = node * fanout + static_cast<std::size_t>(std::countr_zero(due_mask));
            const std::size_t slots_per_child = std::size_t{1} << 6 * (level - 1);
            if (state.is_interrupted || (child + 1) * slots_per_child <= state.first_slot) {
                // Skipped; a later call visits it.
            } else if (state.entry_count == state.buffer.size() ||
                       (level > 1 && state.remaining_scan_count <= 0)) {
                state.is_interrupted = true;
                resume_slot_ = std::max(child * slots_per_child, state.first_slot);
            } else if (level > 1) {
                visit_node(level - 1, child, state);
            } else {
                state.buffer[state.entry_count++] = {static_cast<std::uint32_t>(child),
                                                     Time{duration{children[child]}}};
                children[child] = no_deadline;
            }
            bound = std::min(bound, children[child]);
        }
        levels_[level][node] = bound;
    }

    os::page_array<std::int64_t> values_;
    std::array<std::int64_t*, 7> levels_{};  // the deadlines at index 0, the root at `height_`
    std::size_t height_ = 0;
    std::size_t resume_slot_ = 0;
};

}  // namespace systole
