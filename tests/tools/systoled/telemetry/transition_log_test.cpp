#include "tools/systoled/telemetry/transition_log.hpp"

#include "tests/support/fake_node.hpp"

namespace systole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct logged_node : test::fake_node {
    explicit logged_node(std::uint32_t peer_count) : fake_node{peer_count} {
        set_all_states(peer_count, peer_state::alive, state_reason::heartbeat);
        advance_time(2min);
        lines.clear();
    }

    void set_all_states(std::uint32_t peer_count, peer_state state, state_reason reason) const {
        for (std::uint32_t peer_index = 0; peer_index < peer_count; ++peer_index)
            set_state(peer_index, state, reason);
    }

    void advance_time(duration length) {
        for (const instant end_time = now + length; now < end_time; now += 100ms) log.poll(now);
    }

    std::vector<std::string> lines;
    transition_log log{get_segment(), now, [this](const transition_log::line& entry) {
                           lines.push_back((entry.is_warning ? "! " : "") + entry.text);
                       }};
};

TEST(transition_log, logs_verdicts_and_recoveries_but_not_late_or_blind) {
    logged_node node{2};
    for (const auto& [state, reason] : {std::pair{peer_state::late, state_reason::overdue},
                                        {peer_state::alive, state_reason::heartbeat},
                                        {peer_state::unknown, state_reason::blind},
                                        {peer_state::alive, state_reason::heartbeat},
                                        {peer_state::suspect, state_reason::timeout},
                                        {peer_state::unknown, state_reason::blind},
                                        {peer_state::alive, state_reason::heartbeat},
                                        {peer_state::alive, state_reason::restarted},
                                        {peer_state::left, state_reason::goodbye}}) {
        node.set_state(1, state, reason);
    }
    node.advance_time(1min);
    EXPECT_THAT(node.lines, ElementsAre("! peer p-1 is suspect (timeout)", "peer p-1 is alive (heartbeat)",
                                        "peer p-1 is alive (restarted)", "peer p-1 is left (goodbye)"));
}

TEST(transition_log, summarises_mass_failure_that_overruns_ring) {
    logged_node node{100'000};
    node.set_all_states(100'000, peer_state::late, state_reason::overdue);
    node.set_all_states(100'000, peer_state::suspect, state_reason::timeout);
    node.advance_time(1min);
    ASSERT_EQ(node.lines.size(), transition_log::max_burst_lines + 1);
    EXPECT_EQ(node.lines.back(),
              "! further transitions: 99980 to suspect (p-20, p-21, p-22, ...); now 100000 suspect");
}

TEST(transition_log, burst_of_restarts_does_not_suppress_failure) {
    logged_node node{1000};
    node.set_all_states(1000, peer_state::alive, state_reason::restarted);
    node.set_state(999, peer_state::suspect, state_reason::timeout);
    node.advance_time(100ms);
    EXPECT_EQ(node.lines.back(), "! peer p-999 is suspect (timeout)");
}

TEST(transition_log, flapping_peer_is_rate_limited_and_final_state_is_logged) {
    logged_node node{2};
    for (int flap = 0; flap < 100; ++flap) {
        node.set_state(0, peer_state::suspect, state_reason::timeout);
        node.set_state(0, peer_state::alive);
        node.advance_time(100ms);
    }
    node.set_state(0, peer_state::suspect, state_reason::timeout);
    node.set_state(1, peer_state::suspect, state_reason::timeout);
    node.advance_time(2min);
    EXPECT_THAT(node.lines.at(5), HasSubstr("p-0 is alive (heartbeat); it is flapping"));
    EXPECT_THAT(node.lines, testing::Contains("! peer p-1 is suspect (timeout)"));
    EXPECT_EQ(node.lines.back(), "! peer p-0 is suspect after flapping");
    EXPECT_LE(node.lines.size(), 10);
}

TEST(transition_log, stays_short_while_a_fleet_flaps_for_ten_minutes) {
    logged_node node{1000};
    for (int second = 0; second < 600; ++second) {
        node.set_all_states(1000, second % 2 == 0 ? peer_state::suspect : peer_state::alive,
                            state_reason::timeout);
        node.advance_time(1s);
    }
    EXPECT_LT(node.lines.size(), 600);
    EXPECT_EQ(node.log.get_verdict_counts().to_text(), "1000 alive");
}

TEST(transition_log, resets_state_when_slot_is_reused) {
    logged_node node{2};
    node.remove_peer(0);
    node.advance_time(1s);
    EXPECT_EQ(node.log.get_verdict_counts().to_text(), "1 alive");
    node.add_peer(0, "new");
    node.set_state(0, peer_state::alive);
    node.advance_time(1s);
    EXPECT_THAT(node.lines, ElementsAre("peer new is alive (heartbeat)"));
}

}  // namespace
}  // namespace systole
