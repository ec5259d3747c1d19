#include <gmock/gmock.h>

#include "tests/engine/group/cluster.hpp"

namespace systole::group::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

enum : member_index { a, b, c, d, e };

/// A group at epoch 1 with leader b. Its destructor checks that no property was violated.
struct bootstrapped_cluster : cluster {
    explicit bootstrapped_cluster(std::size_t size = 3) : cluster{size} { run_for(500ms); }
    bootstrapped_cluster(const bootstrapped_cluster&) = delete;
    ~bootstrapped_cluster() { EXPECT_THAT(violations, IsEmpty()); }

    void set_verdicts(std::initializer_list<member_index> members, const std::string& peer,
                      verdict own_verdict) {
        for (const member_index member_id : members) set_verdict(member_id, peer, own_verdict);
    }
    void restart(member_index member_id) {
        crash(member_id);
        start(member_id);
    }
    [[nodiscard]] const name_set& get_failed_peers(member_index member_id) const {
        return monitors[member_id].failed_peers;
    }
};

TEST(views, failed_set_changes_only_by_majority) {
    bootstrapped_cluster group;
    group.set_verdicts({a}, "db", verdict::suspect);
    group.set_verdicts({b}, "db", verdict::alive);
    group.run_for(5s);
    EXPECT_EQ(group[c].get_epoch(), 1);
    EXPECT_EQ(group[c].get_votes().get_status("db"), (peer_status{1, false}));

    group.set_verdicts({c}, "db", verdict::suspect);
    group.run_for(10ms);
    for (const member_index member_id : {a, b, c})
        EXPECT_EQ(group[member_id].get_votes().get_status("db"), (peer_status{2, true}));

    group.set_verdicts({a}, "db", verdict::abstain);
    group.set_verdicts({c}, "db", verdict::left);
    group.run_for(5s);
    EXPECT_EQ(group[a].get_votes().get_status("db"), (peer_status{0, true}));

    group.set_verdicts({a}, "db", verdict::alive);
    group.run_for(10ms);
    EXPECT_THAT(group.get_failed_peers(c), IsEmpty());
    EXPECT_EQ(group[c].get_epoch(), 3);
}

TEST(views, votes_of_a_disconnected_member_expire) {
    bootstrapped_cluster group;
    group.set_verdicts({a}, "db", verdict::suspect);
    group.run_for(10ms);
    group.crash(a);
    group.run_for(lease_duration + keepalive_interval);
    EXPECT_THAT(group.monitors[b].suspected_peers, IsEmpty());
    group.set_verdicts({c}, "db", verdict::suspect);
    group.run_for(5s);
    EXPECT_EQ(group[b].get_epoch(), 1);
}

TEST(views, delayed_messages_neither_count_as_votes_nor_renew_the_lease) {
    bootstrapped_cluster group;
    group.set_frozen(b, true);
    group.set_verdicts({a}, "db", verdict::suspect);
    group.run_for(300ms);
    group.crash(a);
    group.crash(c);
    group.run_for(5s);
    group.set_frozen(b, false);
    group.run_for(1ms);
    EXPECT_TRUE(group.is_stale(b));
    EXPECT_THAT(group.monitors[b].suspected_peers, IsEmpty());
}

TEST(views, an_even_partition_decides_nothing_and_reads_stale) {
    bootstrapped_cluster group{4};
    for (const member_index first_side_id : {a, b})
        for (const member_index second_side_id : {c, d})
            group.links[first_side_id][second_side_id] =
                group.links[second_side_id][first_side_id] = {.loss_probability = 1};
    group.set_verdicts({a, b, c, d}, "db", verdict::suspect);
    group.run_for(1min);
    for (const member_index member_id : {a, b, c, d}) {
        EXPECT_EQ(group[member_id].get_epoch(), 1);
        EXPECT_TRUE(group.is_stale(member_id));
    }
    group.set_links(c, {});
    EXPECT_TRUE(
        group.run_until([&] { return group.get_failed_peers(a).contains("db") && !group.is_stale(a); }));
}

TEST(views, concurrent_failures_are_batched) {
    bootstrapped_cluster group;
    for (int peer = 0; peer < 1000; ++peer)
        group.set_verdicts({a, b, c}, "p" + std::to_string(peer), verdict::suspect);
    group.run_for(1s);
    EXPECT_EQ(group[a].get_epoch(), 2);

    for (int peer = 0; peer < 1000; ++peer) {  // spread over 100 ms, like real deadlines
        group.set_verdicts({a, b, c}, "q" + std::to_string(peer), verdict::suspect);
        group.run_for(100us);
    }
    group.run_for(100ms);
    EXPECT_EQ(group.get_failed_peers(a).size(), 2000);
    EXPECT_LE(group[a].get_epoch(), 6);
}

TEST(views, traffic_depends_on_change_count_and_not_on_peer_count) {
    const auto measure_bytes_per_failure = [](int other_peer_count) {
        bootstrapped_cluster group;
        for (const member_index member_id : {a, b, c})
            group.set_links(member_id, {.max_delay = 0ms});  // no reordering
        for (int peer = 0; peer < other_peer_count; ++peer)
            group.set_verdicts({a, b, c}, "p" + std::to_string(peer),
                               peer % 2 != 0 ? verdict::suspect : verdict::alive);
        group.run_for(1s);
        const std::size_t initial_byte_count = group.bytes_sent;
        group.set_verdicts({a, b, c}, "db", verdict::suspect);
        group.run_for(1s);
        EXPECT_TRUE(group.get_failed_peers(c).contains("db"));
        return group.bytes_sent - initial_byte_count;
    };
    EXPECT_LT(measure_bytes_per_failure(10'000), measure_bytes_per_failure(0) * 5 / 4);
}

TEST(views, an_unsuspected_frozen_coordinator_times_out) {
    bootstrapped_cluster group;
    group.set_verdicts({a, c}, "b", verdict::alive);
    group.set_frozen(b, true);
    group.set_verdicts({a, c}, "db", verdict::suspect);
    EXPECT_TRUE(
        group.run_until([&] { return group.get_failed_peers(a).contains("db"); }, lease_duration * 6 / 10));
}

TEST(views, round_timeout_grows_until_it_exceeds_the_link_delay) {
    bootstrapped_cluster group{5};
    for (const member_index member_id : {a, b, c, d, e}) group.set_links(member_id, {.max_delay = 400ms});
    group.set_verdicts({a, b, c, d, e}, "db", verdict::suspect);
    EXPECT_TRUE(group.run_until([&] { return group.get_failed_peers(a).contains("db"); }, 1min));
}

TEST(views, an_abandoned_proposal_is_superseded_by_an_empty_change) {
    bootstrapped_cluster group;
    group.links[b][a] = group.links[b][c] = {.loss_probability = 1};
    group.set_verdicts({a, b}, "db", verdict::suspect);
    group.run_for(10ms);
    group.set_links(b, {.loss_probability = 1});
    group.set_verdicts({a, b}, "db", verdict::alive);
    group.run_for(1min);
    group.set_links(b, {});
    group.run_for(5s);
    EXPECT_EQ(group[b].get_epoch(), 2);
    EXPECT_THAT(group.history[2].failed_peers, IsEmpty());
}

TEST(views, a_restarted_monitor_reads_stale_until_it_catches_up) {
    bootstrapped_cluster group;
    group.set_verdicts({a, b}, "old", verdict::suspect);
    group.run_for(1s);
    group.crash(c);
    for (const char* peer : {"x", "y", "z"}) {
        group.set_verdicts({a, b}, peer, verdict::suspect);
        group.set_verdicts({a, b}, "old", verdict::alive);
        group.run_for(1s);
    }
    group.start(c);
    EXPECT_EQ(group[c].get_epoch(), 2);
    EXPECT_TRUE(group.run_until([&] { return !group.is_stale(c); }));
    EXPECT_THAT(group.get_failed_peers(c), ElementsAre("x", "y", "z"));
}

TEST(leader, a_flapping_monitor_does_not_regain_leadership) {
    bootstrapped_cluster group;
    ASSERT_EQ(group[a].get_leader(), b);
    for (int iteration = 0; iteration < 10; ++iteration) {
        iteration % 2 == 0 ? group.crash(b) : group.set_links(b, {.loss_probability = 1});
        group.run_for(5s);
        iteration % 2 == 0 ? group.start(b) : group.set_links(b, {});
        group.run_for(5s);
        for (const member_index member_id : {a, b, c}) EXPECT_EQ(group[member_id].get_leader(), c);
    }
}

TEST(leader, suspicion_by_one_member_neither_changes_the_leader_nor_blocks_decisions) {
    bootstrapped_cluster group;
    group.set_verdicts({a}, "b", verdict::suspect);
    group.set_verdicts({a}, "c", verdict::suspect);
    group.set_verdicts({b, c}, "db", verdict::suspect);
    group.run_for(1min);
    EXPECT_EQ(group[a].get_leader(), b);
    EXPECT_THAT(group.get_failed_peers(a), ElementsAre("db"));
}

TEST(leader, changes_immediately_when_suspected_and_backs_off_when_all_are_suspected) {
    bootstrapped_cluster group;
    group.set_verdicts({a, c}, "b", verdict::suspect);
    group.run_for(10ms);
    EXPECT_EQ(group[a].get_leader(), c);
    for (const char* name : {"a", "b", "c"}) group.set_verdicts({a, b, c}, name, verdict::suspect);
    group.run_for(1min);
    EXPECT_LT(group[a].get_round(), 15);
}

TEST(membership, bootstrap_requires_all_members) {
    cluster group{3};
    group.crash(c);
    group.run_for(1min);
    EXPECT_EQ(group[a].get_role(), role::bootstrapping);
    EXPECT_TRUE(group.is_stale(a));
    EXPECT_EQ(group[a].get_leader(), std::nullopt);
    group.start(c);
    EXPECT_TRUE(group.run_until([&] { return group[a].get_epoch() == 1 && !group.is_stale(c); }));
}

TEST(membership, state_loss_during_bootstrap_does_not_create_two_groups) {
    cluster group{3};
    group.crash(c);
    group.run_for(300ms);
    group.links[a][b] = group.links[b][c] = {.loss_probability = 1};  // b still sees a as unjoined
    group.start(c);
    group.run_for(200ms);
    group.erase_state(c);
    group.links[b][c] = {};
    group.start(c);
    group.run_for(200ms);
    group.set_links(a, {});
    group.run_for(5s);
    for (const member_index member_id : {a, b, c}) EXPECT_FALSE(group.is_stale(member_id));
}

TEST(membership, a_member_without_its_own_state_does_not_vote_until_readmitted) {
    for (const role expected : {role::excluded, role::damaged, role::foreign_state}) {
        bootstrapped_cluster group;
        group.erase_state(c);
        if (expected == role::damaged) group.monitors[c].file = "?";
        if (expected == role::foreign_state) group.monitors[c].file = group.monitors[a].file;
        group.start(c);
        group.set_verdicts({a, c}, "db", verdict::suspect);
        group.run_for(1min);
        EXPECT_EQ(group[c].get_role(), expected);
        EXPECT_TRUE(group.is_stale(c));
        EXPECT_EQ(group[a].get_epoch(), 1);

        EXPECT_FALSE(group.readmit(a));
        EXPECT_TRUE(group.readmit(c));
        EXPECT_TRUE(group.run_until([&] { return group.get_failed_peers(c).contains("db"); }));
        EXPECT_EQ(group[c].get_role(), role::voting);
    }
}

TEST(membership, a_member_with_a_superseded_state_file_is_excluded) {
    bootstrapped_cluster group;
    const std::string old_state_file = group.monitors[c].file;
    group.erase_state(c);
    group.start(c);
    group.readmit(c);
    ASSERT_TRUE(group.run_until([&] { return group[c].get_epoch() == 2; }));
    group.erase_state(c);
    group.monitors[c].file = old_state_file;
    group.start(c);
    group.run_for(5s);
    EXPECT_EQ(group[c].get_role(), role::excluded);
    EXPECT_TRUE(group.is_stale(c));
}

TEST(membership, a_majority_without_state_cannot_bootstrap_until_the_remaining_member_is_readmitted) {
    bootstrapped_cluster group;
    for (const member_index member_id : {b, c}) {
        group.erase_state(member_id);
        group.start(member_id);
        group.readmit(member_id);
    }
    group.run_for(1min);
    for (const member_index member_id : {a, b, c}) EXPECT_TRUE(group.is_stale(member_id));
    EXPECT_TRUE(group.readmit(a, 1000));
    EXPECT_TRUE(group.run_until([&] { return group[b].get_epoch() == 1001 && !group.is_stale(b); }));
}

TEST(membership, a_new_member_list_requires_readmission_of_all_and_keeps_epochs_monotonic) {
    bootstrapped_cluster group;
    const auto change_member_list = [&](member_index member_id) {
        group.monitors[member_id].member_list.back() = "z";
        group.restart(member_id);
        group.run_for(2s);
    };
    change_member_list(a);
    EXPECT_EQ(group[a].get_role(), role::foreign_state);
    EXPECT_TRUE(group[b].get_mismatched_members().contains(a));
    change_member_list(b);
    change_member_list(c);
    for (const member_index member_id : {a, b, c}) {
        EXPECT_TRUE(group.is_stale(a));
        group.readmit(member_id);
        group.run_for(2s);
    }
    EXPECT_FALSE(group.is_stale(a));
    EXPECT_EQ(group[a].get_epoch(), 2);
}

TEST(membership, a_new_group_starts_above_a_view_that_only_a_removed_member_learned) {
    bootstrapped_cluster group;
    group.links[b][a] = group.links[c][a] = group.links[c][b] = {.loss_probability = 1};
    group.set_verdicts({a, b}, "db", verdict::suspect);
    ASSERT_TRUE(group.run_until([&] { return group[c].get_epoch() == 2; }));
    ASSERT_EQ(std::max(group[a].get_epoch(), group[b].get_epoch()), 1);

    group.erase_state(c);
    for (const member_index member_id : {a, b, c}) {
        group.crash(member_id);
        group.set_links(member_id, {});
        group.monitors[member_id].member_list.back() = "z";
    }
    for (const member_index member_id : {a, b, c}) {
        group.start(member_id);
        group.readmit(member_id);
    }
    EXPECT_TRUE(group.run_until([&] { return !group.is_stale(a); }));
    EXPECT_EQ(group[a].get_epoch(), 3);
}

TEST(membership, a_new_bootstrap_never_publishes_a_current_view_that_omits_a_failed_peer) {
    bootstrapped_cluster group;
    group.set_verdicts({a, b, c}, "db", verdict::suspect);
    group.run_for(1s);
    for (const member_index member_id : {a, b, c}) group.readmit(member_id, 1000);
    for (const instant end_time = group.now + 1s; group.now < end_time; group.run_for(50us))
        for (const member_index member_id : {a, b, c})
            ASSERT_TRUE(group.is_stale(member_id) || group.get_failed_peers(member_id).contains("db"));
    EXPECT_FALSE(group.is_stale(a));
    EXPECT_EQ(group[a].get_epoch(), 1002);
}

TEST(journal, stays_bounded) {
    bootstrapped_cluster group;
    for (int iteration = 0; iteration < 500; ++iteration) {
        group.set_verdicts({a, b}, "db", iteration % 2 == 0 ? verdict::suspect : verdict::alive);
        group.run_for(100ms);
        ASSERT_LT(group.monitors[a].file.size(), 2500);
    }
    EXPECT_EQ(group[a].get_epoch(), 501);
}

}  // namespace
}  // namespace systole::group::test
