#include "tools/systole/status/history.hpp"

#include "tests/support/fake_node.hpp"

namespace systole {
namespace {

std::string format_history(const test::fake_node& node, std::uint32_t peer_index) {
    const peer_row row = read_row(node.get_segment(), shm::slot_id{peer_index}).value();
    std::string history;
    for (const auto state :
         compute_worst_states(row, read_histories(node.get_segment(), {&row, 1}).front(), 8, 1s, node.now))
        history += state ? get_name(*state).front() : ' ';
    return history;
}

TEST(history, shows_most_severe_state_of_each_second) {
    test::fake_node node{2};
    for (const auto& [state, length] : {std::pair<peer_state, duration>{peer_state::alive, 1500ms},
                                        {peer_state::late, 1ms},
                                        {peer_state::alive, 2s},
                                        {peer_state::suspect, 1s},
                                        {peer_state::alive, 1s}}) {
        node.set_state(0, state);
        node.now += length;
    }
    EXPECT_EQ(format_history(node, 0), "  alassa");
    node.now += 1h;
    EXPECT_EQ(format_history(node, 0), "aaaaaaaa");
}

TEST(history, omits_previous_slot_generation_and_overwritten_events) {
    test::fake_node node{4};
    for (const std::uint32_t peer_index : {0, 1}) node.set_state(peer_index, peer_state::suspect);
    node.now += 3s;
    node.remove_peer(0);
    node.add_peer(0, "new");
    for (const std::uint32_t peer_index : {0, 1}) node.set_state(peer_index, peer_state::alive);
    node.now += 2s;
    EXPECT_EQ(format_history(node, 0), "     aaa");
    EXPECT_EQ(format_history(node, 1), "  ssssaa");
    for (std::size_t count = 0; count < shm::transition_ring::size; ++count)
        node.set_state(2, peer_state::late);
    EXPECT_EQ(format_history(node, 1), "     aaa");
}

}  // namespace
}  // namespace systole
