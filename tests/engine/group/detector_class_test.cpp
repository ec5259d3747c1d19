// Tests of the group's shared suspicion and leader election under each of Chandra and Toueg's detector
// classes.
#include "tests/engine/group/detector_class.hpp"

#include <gmock/gmock.h>

#include <vector>

namespace systole::group::test {
namespace {

using testing::IsEmpty;

/// The local, shared and leader outputs of five members whose local detectors are of `simulated_class`.
struct detector_outputs {
    std::vector<detector_snapshot> local_outputs, shared_outputs, leader_outputs;

    detector_outputs(detector_class simulated_class, std::size_t crash_count, std::uint64_t seed) {
        cluster group{5, seed};
        group.run_for(100ms);
        oracle detector{simulated_class, 5, crash_count, seed};
        for (int tick = 0; tick < 400; ++tick) {
            const detector_snapshot& snapshot = local_outputs.emplace_back(detector.next_snapshot());
            for (member_index member_id = 0; member_id < 5; ++member_id) {
                if (snapshot.crashed_members.contains(member_id) && group.is_running(member_id))
                    group.crash(member_id);
                for (member_index other_id = 0; other_id < 5; ++other_id)
                    group.set_verdict(
                        member_id, group.names[other_id],
                        snapshot.suspects[member_id].contains(other_id) ? verdict::suspect : verdict::alive);
            }
            group.run_for(50ms);
            shared_outputs.push_back({snapshot.crashed_members});
            leader_outputs.push_back({snapshot.crashed_members});
            for (member_index member_id = 0; member_id < 5; ++member_id) {
                shared_outputs.back().suspects.push_back(
                    member_set::from_predicate(5, [&](member_index other_id) {
                        return group.monitors[member_id].suspected_peers.contains(group.names[other_id]);
                    }));
                leader_outputs.back().suspects.push_back(
                    member_set::from_predicate(5, [&](member_index other_id) {
                        return group.is_running(member_id) && other_id != group[member_id].get_leader();
                    }));
            }
        }
        EXPECT_THAT(group.violations, IsEmpty());
    }
};

TEST(detector_classes, each_class_is_classified_exactly_reduces_to_strong_completeness_and_elects_a_leader) {
    for (std::size_t index = 0; index < detector_classes.size(); ++index) {
        for (std::size_t crash_count = 1; crash_count <= 3; ++crash_count) {  // the last leaves no majority
            const detector_class simulated_class = detector_classes[index];
            SCOPED_TRACE(std::string{simulated_class.name} + " with crashes: " + std::to_string(crash_count));
            const detector_outputs run{simulated_class, crash_count, 10 * index + crash_count};
            for (const detector_class claimed_class : detector_classes)
                EXPECT_EQ(satisfies_class(run.local_outputs, claimed_class),
                          simulated_class.implies(claimed_class))
                    << claimed_class.name;
            EXPECT_TRUE(satisfies_class(run.shared_outputs, detector_classes[index % 4]));
            EXPECT_TRUE(satisfies_class(run.leader_outputs, detector_classes.back()));
        }
    }
}

}  // namespace
}  // namespace systole::group::test
