// Tests of Chandra and Toueg's rotating-coordinator consensus: a worked example and an exhaustive search.
#include "engine/group/consensus.hpp"

#include <gmock/gmock.h>

#include <iostream>
#include <vector>

#include "tests/engine/group/exhaustive_check.hpp"

namespace systole::group::test {
namespace {

using testing::ElementsAre;

TEST(worked_example, rotating_coordinator_with_five_processes) {
    enum : member_index { p1, p2, p3, p4, p5 };
    using char_estimate = estimate<char>;
    std::vector<consensus<char>> processes;
    for (member_index self_index = p1; self_index <= p5; ++self_index)
        processes.emplace_back(quorum_config{self_index, 5},
                               char_estimate{1, 0, static_cast<char>('a' + self_index)});
    using member_list = std::initializer_list<member_index>;
    const auto deliver = [&](member_list senders, member_list receivers) {
        for (const member_index from : senders)
            for (const member_index to : receivers)
                if (from != to) processes[to].receive(from, processes[from].get_own_estimate());
    };
    const auto run_coordinator = [&](member_index member_id) {
        ASSERT_EQ(processes[member_id].get_coordinator(), member_id);
        processes[member_id].try_propose(
            [&] { return std::optional{processes[member_id].get_own_estimate().value}; });
    };
    const auto advance_round = [&](member_index next_coordinator) {
        for (const member_index member_id : {p3, p4, p5}) processes[member_id].set_nack(member_id, true);
        deliver({p3, p4, p5}, {next_coordinator});
        ASSERT_TRUE(processes[next_coordinator].try_advance_round());
        deliver({next_coordinator}, {p3, p4, p5});
    };

    deliver({p1, p3}, {p2});
    run_coordinator(p2);
    deliver({p2}, {p1, p3});
    deliver({p1, p3}, {p2});
    EXPECT_TRUE(processes[p2].is_decided());
    EXPECT_EQ(processes[p2].get_own_estimate(), (char_estimate{1, 1, 'b'}));

    advance_round(p3);  // p2 crashed before it sent its decision
    deliver({p4, p5}, {p3});
    run_coordinator(p3);
    EXPECT_EQ(processes[p3].get_own_estimate(), (char_estimate{2, 2, 'b'}));
    deliver({p3}, {p4});
    processes[p5].set_nack(p5, true);
    deliver({p4, p5}, {p3});
    EXPECT_FALSE(processes[p3].is_decided());

    advance_round(p4);
    EXPECT_EQ(processes[p3].get_own_estimate(), (char_estimate{3, 2, 'b'}));
    EXPECT_EQ(processes[p4].get_own_estimate(), (char_estimate{3, 2, 'b'}));
    EXPECT_EQ(processes[p5].get_own_estimate(), (char_estimate{3, 0, 'e'}));
    deliver({p3, p5}, {p4});
    run_coordinator(p4);
    deliver({p4, p1, p3, p5}, {p1, p3, p4, p5});
    for (const member_index member_id : {p1, p3, p4, p5}) {
        EXPECT_TRUE(processes[member_id].is_decided());
        EXPECT_EQ(processes[member_id].get_own_estimate(), (char_estimate{3, 3, 'b'}));
    }
}

TEST(exhaustive, three_processes_agree_within_three_rounds) {
    const exhaustive_check check{2, 3};
    EXPECT_TRUE(check.has_agreement);
    EXPECT_TRUE(check.has_validity);
    EXPECT_THAT(check.decided_values, ElementsAre(1, 2, 3));
    std::cout << check.get_state_count() << " states\n";
}

TEST(exhaustive, detects_an_undersized_quorum) { EXPECT_FALSE((exhaustive_check{1, 2}.has_agreement)); }

}  // namespace
}  // namespace systole::group::test
