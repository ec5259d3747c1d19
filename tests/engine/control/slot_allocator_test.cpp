#include "engine/control/slot_allocator.hpp"

#include <gtest/gtest.h>

namespace systole {
namespace {

TEST(slot_allocator, prefers_unused_slots_until_the_reuse_delay_has_passed) {
    slot_allocator slots{4};
    const instant now{};
    ASSERT_EQ(slots.allocate(0, now), 0U);
    slots.free(0, 1, now);
    EXPECT_EQ(slots.allocate(1, now + slot_allocator::reuse_delay - 1ns), 1U);
    EXPECT_EQ(slots.allocate(0, now + slot_allocator::reuse_delay), 2U) << "the removal is not processed";
    EXPECT_EQ(slots.allocate(1, now + slot_allocator::reuse_delay), 0U);
    EXPECT_EQ(slots.get_free_count(), 1U);
}

TEST(slot_allocator, without_unused_slots_reuses_the_oldest_once_its_removal_is_processed) {
    slot_allocator slots{2};
    for (const peer_index peer : {0U, 1U}) ASSERT_EQ(slots.allocate(0, {}), peer);
    slots.free(1, 5, {});
    slots.free(0, 6, {});
    EXPECT_EQ(slots.get_free_count(), 2U);
    EXPECT_EQ(slots.allocate(4, {}), std::nullopt);
    EXPECT_EQ(slots.allocate(5, {}), 1U);
    EXPECT_EQ(slots.allocate(5, {}), std::nullopt);
    EXPECT_EQ(slots.allocate(6, {}), 0U);
}

}  // namespace
}  // namespace systole
