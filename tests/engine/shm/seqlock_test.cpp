#include "engine/shm/seqlock.hpp"

#include <gtest/gtest.h>

#include <utility>

#include "client/reading.hpp"
#include "tests/engine/shm/forked_writer.hpp"

namespace systole::shm {
namespace {

TEST(seqlock, never_returns_a_torn_record) {
    struct record {
        seqlock lock;
        relaxed_words<word_array> value;
    };
    const forked_writer<record> writer{[](record& shared) {
        for (std::uint64_t value = 1;; ++value) {
            shared.lock.write([&] { shared.value.set(make_filled_array(value)); });
            for (std::uint64_t idle_count = value % 64; idle_count > 0; --idle_count)
                (void)shared.value.get();
        }
    }};
    std::uint64_t last_value = 0;
    const instant deadline = monotonic_now() + 20s;
    for (int change_count = 0;
         change_count < 200'000 && (change_count < 10 || monotonic_now() < deadline - 17s);) {
        ASSERT_LT(monotonic_now(), deadline);
        word_array copy{};
        if (!(*writer).lock.read([&] { copy = (*writer).value.get(); })) continue;
        ASSERT_EQ(copy, make_filled_array(copy[0]));
        ASSERT_GE(copy[0], last_value);
        change_count += std::exchange(last_value, copy[0]) != copy[0];
    }
}

TEST(seqlock, record_reads_as_unknown_if_writer_is_killed_during_write) {
    const segment_geometry geometry;
    const forked_writer<node_header> writer{
        [&](node_header& header) {
            const segment node_segment{&header, geometry};
            node_segment.shards[0].progress.lease_deadline.set(instant::max());
            node_segment.records[0].lock.write([&] {
                node_segment.records[0].state.set(peer_state::suspect);
                raise(SIGKILL);
            });
        },
        segment::compute_size(geometry)};
    writer.wait_for_exit();
    const client::reading peer = client::read_peer({&*writer, geometry}, slot_id{0}, monotonic_now());
    EXPECT_EQ(peer.state, peer_state::unknown);
    EXPECT_EQ(peer.reason, state_reason::blind);
}

}  // namespace
}  // namespace systole::shm
