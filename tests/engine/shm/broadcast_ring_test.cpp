#include "engine/shm/broadcast_ring.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "engine/time/time.hpp"
#include "tests/engine/shm/forked_writer.hpp"

namespace systole::shm {
namespace {

TEST(broadcast_ring, returns_complete_entries_in_order_or_reports_overrun) {
    using ring = broadcast_ring<word_array, 64>;
    const forked_writer<ring> writer{[](ring& shared) {
        for (std::uint64_t position = 0;; ++position) {
            shared.push(make_filled_array(position));
            // Sleep before the ring wraps, so that a reader on the same core also gets entries.
            if (position % 40 == 0) std::this_thread::sleep_for(1us);
        }
    }};
    std::uint64_t cursor = 0;
    int entry_count = 0;
    int overrun_count = 0;
    for (const instant deadline = monotonic_now() + 30s; entry_count < 10'000 || overrun_count < 20;) {
        ASSERT_LT(monotonic_now(), deadline);
        const std::uint64_t position = cursor;
        word_array entry{};
        const ring_result result = (*writer).read(cursor, entry);
        if (result == ring_result::entry) {
            ASSERT_EQ(entry, make_filled_array(position));
            if (++entry_count % 500 == 0) std::this_thread::sleep_for(1ms);
        } else if (result == ring_result::overrun) {
            ASSERT_GE(cursor, position + ring::size);
            ++overrun_count;
        }
    }
}

TEST(broadcast_ring, killed_writer_leaves_only_complete_entries) {
    using ring = broadcast_ring<word_array, 64>;
    for (int round = 0; round < 30; ++round) {
        const forked_writer<ring> writer{[&](ring& shared) {
            ualarm(static_cast<useconds_t>(300 + 7 * round), 0);
            for (std::uint64_t position = 0;; ++position) shared.push(make_filled_array(position));
        }};
        writer.wait_for_exit();
        const std::uint64_t head = (*writer).get_head();
        std::uint64_t cursor = head - std::min<std::uint64_t>(head, ring::size - 1);
        for (word_array entry{}; (*writer).read(cursor, entry) == ring_result::entry;)
            ASSERT_EQ(entry, make_filled_array(cursor - 1));
        EXPECT_GE(cursor, head);
    }
}

}  // namespace
}  // namespace systole::shm
