#pragma once

#include <span>

#include "tests/engine/group/cluster.hpp"

namespace systole::group::test {

/// Eventually all correct processes (strong), or at least one (weak), permanently suspect each crashed one.
enum class completeness { strong, weak };

/// No process is suspected before it crashes (strong), or some correct process is never suspected (weak). The
/// eventual variants hold only after some time.
enum class accuracy { strong, weak, eventually_strong, eventually_weak };

struct detector_class {
    std::string_view name;
    completeness completeness_level;
    accuracy accuracy_level;

    [[nodiscard]] constexpr bool is_eventual() const { return accuracy_level >= accuracy::eventually_strong; }
    [[nodiscard]] constexpr bool has_strong_accuracy() const {
        return accuracy_level == accuracy::strong || accuracy_level == accuracy::eventually_strong;
    }
    [[nodiscard]] constexpr bool implies(detector_class other_class) const {
        return completeness_level <= other_class.completeness_level &&
               is_eventual() <= other_class.is_eventual() &&
               has_strong_accuracy() >= other_class.has_strong_accuracy();
    }
};

/// Chandra and Toueg's eight classes. Index i + 4 is the weakly complete counterpart of index i.
inline constexpr std::array<detector_class, 8> detector_classes{{
    {"P", completeness::strong, accuracy::strong},
    {"S", completeness::strong, accuracy::weak},
    {"<>P", completeness::strong, accuracy::eventually_strong},
    {"<>S", completeness::strong, accuracy::eventually_weak},
    {"Q", completeness::weak, accuracy::strong},
    {"W", completeness::weak, accuracy::weak},
    {"<>Q", completeness::weak, accuracy::eventually_strong},
    {"<>W", completeness::weak, accuracy::eventually_weak},
}};

/// The state at one tick: the crashed members, and the set that each member suspects.
struct detector_snapshot {
    member_set crashed_members;
    std::vector<member_set> suspects;
};

/// Simulates a detector with the worst behaviour that its class allows. Time is measured in ticks.
class oracle {
public:
    /// All crashes, and an eventual class's arbitrary output, occur before this tick.
    static constexpr std::size_t stabilisation_tick = 40;

    oracle(detector_class simulated_class, std::size_t size, std::size_t crash_count, std::uint64_t seed)
        : simulated_class_{simulated_class},
          random_{seed},
          crash_ticks_(size, SIZE_MAX),
          never_suspected_id_{random_.next_below(size)} {
        for (std::size_t count = 1; count <= crash_count; ++count)
            crash_ticks_[(never_suspected_id_ + count) % size] = random_.next_below(stabilisation_tick);
        do detecting_id_ = random_.next_below(size);
        while (crash_ticks_[detecting_id_] != SIZE_MAX);
    }

    detector_snapshot next_snapshot() {
        const std::size_t size = crash_ticks_.size();
        detector_snapshot snapshot{member_set::from_predicate(
            size, [&](member_index member_id) { return crash_ticks_[member_id] <= tick_; })};
        const bool is_unconstrained = simulated_class_.is_eventual() && tick_ < stabilisation_tick;
        for (member_index observer_id = 0; observer_id < size; ++observer_id) {
            snapshot.suspects.push_back(member_set::from_predicate(size, [&](member_index other_id) {
                if (other_id == observer_id) return false;
                if (is_unconstrained) return random_.next_bool(0.5);
                if (!snapshot.crashed_members.contains(other_id))
                    return !simulated_class_.has_strong_accuracy() && other_id != never_suspected_id_ &&
                           random_.next_bool(0.5);
                return simulated_class_.completeness_level == completeness::strong ||
                       observer_id == detecting_id_;
            }));
        }
        ++tick_;
        return snapshot;
    }

private:
    detector_class simulated_class_;
    random_source random_;
    std::vector<std::size_t> crash_ticks_;
    member_index never_suspected_id_;
    member_index detecting_id_ = 0;
    std::size_t tick_ = 0;
};

/// Returns whether `snapshots` have the completeness and accuracy of `claimed_class`. In a finite run,
/// "eventually" means throughout the last quarter.
inline bool satisfies_class(const std::vector<detector_snapshot>& snapshots, detector_class claimed_class) {
    const std::size_t size = snapshots.back().suspects.size();
    const std::span<const detector_snapshot> all_snapshots{snapshots};
    const std::span<const detector_snapshot> last_quarter = all_snapshots.last(snapshots.size() / 4);
    const auto correct_members = member_set::from_predicate(
        size, [&](member_index member_id) { return !snapshots.back().crashed_members.contains(member_id); });

    for (member_index crashed_id = 0; crashed_id < size; ++crashed_id) {
        const member_set detecting_members =
            correct_members & member_set::from_predicate(size, [&](member_index member_id) {
                return std::ranges::all_of(last_quarter, [&](const detector_snapshot& snapshot) {
                    return snapshot.suspects[member_id].contains(crashed_id);
                });
            });
        const bool is_complete = claimed_class.completeness_level == completeness::strong
                                     ? detecting_members == correct_members
                                     : !detecting_members.empty();
        if (!correct_members.contains(crashed_id) && !is_complete) return false;
    }

    const member_set never_suspected_members = member_set::from_predicate(size, [&](member_index member_id) {
        return std::ranges::all_of(claimed_class.is_eventual() ? last_quarter : all_snapshots,
                                   [&](const detector_snapshot& snapshot) {
                                       const auto is_suspected_by = [&](member_index observer_id) {
                                           return !snapshot.crashed_members.contains(observer_id) &&
                                                  snapshot.suspects[observer_id].contains(member_id);
                                       };
                                       return snapshot.crashed_members.contains(member_id) ||
                                              member_set::from_predicate(size, is_suspected_by).empty();
                                   });
    });
    return claimed_class.has_strong_accuracy() ? never_suspected_members.size() == size
                                               : !(never_suspected_members & correct_members).empty();
}

}  // namespace systole::group::test
