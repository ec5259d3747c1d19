#include "tools/systole/status/listing.hpp"

#include <random>

#include "tests/support/fake_node.hpp"

namespace systole {
namespace {

std::vector<std::string> get_names(const peer_listing& listing) {
    std::vector<std::string> names;
    names.reserve(listing.rows.size());
    for (const peer_row& row : listing.rows) names.emplace_back(row.get_name());
    return names;
}

TEST(listing, sorts_by_severity_then_recent_transition) {
    using enum peer_state;
    test::fake_node node{8};
    for (std::uint32_t peer_index = 0;
         const peer_state state : {alive, left, suspect, late, late, suspect, dead, unknown})
        node.set_state(peer_index++, state);
    node.set_state(4, alive);
    node.set_level(5, 100);
    const peer_listing listing = list_peers(node.get_segment(), {});
    EXPECT_THAT(get_names(listing),
                testing::ElementsAre("p-6", "p-5", "p-2", "p-3", "p-7", "p-1", "p-4", "p-0"));
    EXPECT_EQ(listing.state_counts.to_text(), "2 alive, 1 left, 1 unknown, 1 late, 2 suspect, 1 dead");
}

TEST(listing, filters_by_name_and_state_and_still_counts_all) {
    test::fake_node node{30};
    for (const std::uint32_t peer_index : {2, 9, 10, 21, 29}) node.set_state(peer_index, peer_state::suspect);
    node.remove_peer(29);
    peer_query query{.states = {peer_state::suspect}, .order = peer_order::name};
    for (const char* pattern : {"p-2?", "p-1[0-5]", "p-9"}) query.names.add(pattern);
    const peer_listing listing = list_peers(node.get_segment(), query);
    EXPECT_THAT(get_names(listing), testing::ElementsAre("p-9", "p-10", "p-21"));
    EXPECT_EQ(listing.match_count, 3);
    EXPECT_EQ(listing.state_counts.get_total(), 29);
}

TEST(listing, with_limit_is_prefix_of_full_listing) {
    std::mt19937 random{1};
    const auto pick_below = [&](std::size_t bound) { return static_cast<std::uint32_t>(random() % bound); };
    for (int round = 0; round < 200; ++round) {
        const std::uint32_t peer_count = 1 + pick_below(60);
        test::fake_node node{peer_count};
        for (std::uint32_t change = 0; change < 2 * peer_count; ++change) {
            node.now += pick_below(2) * 1s;
            node.set_state(pick_below(peer_count),
                           static_cast<peer_state>(pick_below(peer_state_names.size())));
            node.set_level(pick_below(peer_count), static_cast<int>(pick_below(5)));
        }
        peer_query query{.order = static_cast<peer_order>(pick_below(peer_order_names.size())),
                         .is_reversed = pick_below(2) == 0};
        std::vector<std::string> expected_names = get_names(list_peers(node.get_segment(), query));
        ASSERT_EQ(expected_names.size(), peer_count);
        query.limit = pick_below(peer_count + 3);
        expected_names.resize(std::min<std::size_t>(peer_count, query.limit));
        const peer_listing limited_listing = list_peers(node.get_segment(), query);
        ASSERT_EQ(get_names(limited_listing), expected_names) << "round " << round;
        ASSERT_EQ(limited_listing.match_count, peer_count);
    }
}

}  // namespace
}  // namespace systole
