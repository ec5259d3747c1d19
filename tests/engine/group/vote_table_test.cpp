#include "engine/group/vote_table.hpp"

#include <gmock/gmock.h>

#include <vector>

#include "tests/engine/group/cluster.hpp"

namespace systole::group::test {
namespace {

TEST(worked_example, shared_suspicion_with_four_processes) {
    std::vector<vote_table> processes;
    for (member_index self_index = 0; self_index < 4; ++self_index) {
        processes.emplace_back(quorum_config{self_index, 4});
        processes.back().set_voters(member_set::from_predicate(4, [](member_index) { return true; }));
    }
    const auto expect_suspects_after_round = [&](const name_set& expected) {  // p4 has crashed
        for (member_index from = 0; from < 3; ++from) {
            const name_list changes = processes[from].take_changed_votes();
            for (member_index to = 0; to < 3; ++to)
                if (to != from) processes[to].record_votes(from, changes);
        }
        for (member_index self_index = 0; self_index < 3; ++self_index)
            for (const char* name : {"p1", "p2", "p3", "p4"})
                EXPECT_EQ(processes[self_index].get_status(name).suspecting_count, expected.count(name))
                    << name << " at " << self_index;
    };
    expect_suspects_after_round({});
    processes[0].set_own_verdicts({"p4", verdict::suspect});
    processes[2].set_own_verdicts({"p2", verdict::suspect});
    expect_suspects_after_round({"p2", "p4"});
    processes[2].set_own_verdicts({"p2", verdict::alive});
    expect_suspects_after_round({"p4"});
    expect_suspects_after_round({"p4"});
}

}  // namespace
}  // namespace systole::group::test
