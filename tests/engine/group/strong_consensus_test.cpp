#include "engine/group/strong_consensus.hpp"

#include <gmock/gmock.h>

#include <set>
#include <tuple>
#include <vector>

#include "tests/engine/group/detector_class.hpp"

namespace systole::group::test {
namespace {

using testing::ElementsAre;

TEST(class_s, tolerates_all_crashes_but_one_under_a_strong_detector) {
    using algorithm = strong_consensus<member_index>;
    for (std::uint64_t seed = 0; seed < 1000; ++seed) {
        random_source random{seed};
        const std::size_t size = 2 + random.next_below(4);
        oracle detector{detector_classes[1], size, random.next_below(size), seed};
        std::vector<algorithm> processes;
        processes.reserve(size);
        for (member_index self_index = 0; self_index < size; ++self_index)
            processes.emplace_back(quorum_config{self_index, size}, self_index);

        std::vector<std::tuple<member_index, member_index, algorithm::message>> in_flight;
        detector_snapshot snapshot;
        for (int tick = 0; tick < 300; ++tick) {
            snapshot = detector.next_snapshot();
            for (member_index self_index = 0; self_index < size; ++self_index) {
                if (snapshot.crashed_members.contains(self_index)) continue;
                for (const auto& sent_message :
                     processes[self_index].advance_rounds(snapshot.suspects[self_index]))
                    for (member_index to = 0; to < size; ++to)
                        in_flight.emplace_back(self_index, to, sent_message);
            }
            std::erase_if(in_flight, [&](const auto& in_flight_message) {
                const auto& [from, to, sent_message] = in_flight_message;
                if (snapshot.crashed_members.contains(from))
                    return true;  // the sender crashed during its broadcast
                if (!random.next_bool(0.2)) return false;
                processes[to].receive(from, sent_message);
                return true;
            });
        }
        std::set<member_index> decisions;
        for (member_index self_index = 0; self_index < size; ++self_index) {
            ASSERT_TRUE(processes[self_index].get_decision() || snapshot.crashed_members.contains(self_index))
                << "seed " << seed;
            if (processes[self_index].get_decision()) decisions.insert(*processes[self_index].get_decision());
        }
        ASSERT_THAT(decisions, ElementsAre(testing::Lt(size))) << "seed " << seed;
    }
}

TEST(class_s, two_processes_that_suspect_each_other_decide_differently) {
    for (member_index self_index = 0; self_index < 2; ++self_index) {
        strong_consensus<member_index> process{{self_index, 2}, self_index};
        process.advance_rounds(
            member_set::from_predicate(2, [&](member_index other_id) { return other_id != self_index; }));
        EXPECT_EQ(process.get_decision(), self_index);
    }
}

}  // namespace
}  // namespace systole::group::test
