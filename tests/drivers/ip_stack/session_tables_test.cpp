#include "drivers/ip_stack/session_tables.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace systole::drivers {
namespace {

net::endpoint make_session_endpoint(std::uint32_t index) {
    return {net::ip_address::from_v4(__builtin_bswap32(0xc613'0000 + index)), 1000};
}

void add_session(session_tables& tables, std::uint32_t index) {
    tables.publish_update(tables.prepare_update(std::array{make_session_endpoint(index)}));
}

TEST(session_tables, caches_grow_up_to_the_capacity_and_keep_resolved_neighbours) {
    session_tables tables{net::parse_address("198.18.0.1"), 24, 1024};
    const net::ip_address address = net::parse_address("198.18.0.2");
    tables.take_update()->neighbours->find_or_add(address, {}).is_resolved = true;
    EXPECT_EQ(tables.take_update(), nullptr);
    for (std::uint32_t index = 0; index < 3000; ++index) add_session(tables, index % 600);
    const session_tables::snapshot& snapshot = *tables.take_update();
    EXPECT_EQ(snapshot.routes->get_capacity(), 1024);
    EXPECT_EQ(snapshot.neighbours->get_capacity(), 1024);
    EXPECT_EQ(snapshot.announced_addresses.size(), 32);
    for (int lookup = 0; lookup < 2; ++lookup)
        EXPECT_TRUE(snapshot.neighbours->find_or_add(address, {}).is_resolved);
}

TEST(session_tables, a_snapshot_stays_valid_while_another_thread_publishes) {
    constexpr std::uint32_t session_count = 5000;
    session_tables tables{net::parse_address("198.18.0.1"), 24, session_count};
    const session_tables::snapshot* snapshot = tables.take_update();
    const std::jthread control_thread{[&] {
        for (std::uint32_t index = 1; index <= session_count; ++index) add_session(tables, index);
    }};
    while (snapshot->session_count < session_count) {
        if (const session_tables::snapshot* const update = tables.take_update()) snapshot = update;
        const auto count = static_cast<std::uint32_t>(snapshot->session_count);
        ASSERT_EQ(snapshot->session_addresses.contains(make_session_endpoint(count).address), count > 0);
        ASSERT_FALSE(snapshot->session_addresses.contains(make_session_endpoint(count + 1).address));
    }
}

}  // namespace
}  // namespace systole::drivers
