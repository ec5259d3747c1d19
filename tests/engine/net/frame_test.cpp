#include "engine/net/frame.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include <rapidcheck/gtest.h>

namespace systole::net {
namespace {

using octets = std::vector<std::uint8_t>;

const local_interface sender{{2, 0, 0, 0, 0, 1}, parse_endpoint("198.18.0.1:1234")};
const local_interface receiver{{2, 0, 0, 0, 0, 2}, parse_endpoint("198.18.0.2")};

octets make_frame(const octets& payload) {
    tx_datagram datagram{receiver.listen, static_cast<std::uint8_t>(payload.size())};
    std::ranges::copy(payload, datagram.data.begin());
    octets frame(512);
    frame.resize(write_udp(frame.data(), sender, receiver.mac, datagram));
    return frame;
}

drop_reason get_drop_reason(const octets& frame) {
    rx_datagram datagram;
    return read_udp(frame, receiver, datagram);
}

RC_GTEST_PROP(frame, carries_any_payload_and_may_be_padded, (const octets& payload)) {
    octets frame = make_frame(payload);
    frame.resize(frame.size() + 7, 0xee);
    rx_datagram datagram;
    RC_ASSERT(read_udp(frame, receiver, datagram) == drop_reason::none);
    RC_ASSERT(std::ranges::equal(datagram.payload, payload) && datagram.from == sender.listen);
}

TEST(frame, is_rejected_when_truncated_or_corrupted) {
    const octets original = make_frame(octets(40, 7));
    for (std::size_t size = 0; size < original.size(); ++size)
        EXPECT_NE(get_drop_reason({original.data(), original.data() + size}), drop_reason::none);
    for (std::size_t bit = 12 * 8; bit < original.size() * 8; ++bit) {
        octets corrupted = original;
        corrupted[bit / 8] ^= 1 << bit % 8;
        EXPECT_NE(get_drop_reason(corrupted), drop_reason::none) << bit;
    }
}

TEST(frame, fast_path_matches_the_slow_path_except_for_the_udp_checksum) {
    octets original = make_frame(octets(fast_path_payload_size, 7));
    original[40] = original[41] = 0;  // no UDP checksum
    rx_datagram fast_path_datagram;
    ASSERT_TRUE(read_udp_fast_path(original, receiver, fast_path_datagram));
    EXPECT_TRUE(fast_path_datagram.from == sender.listen &&
                fast_path_datagram.payload.data() == &original[42]);
    for (std::size_t bit = 0; bit < 40 * 8; ++bit) {
        octets corrupted = original;
        corrupted[bit / 8] ^= 1 << bit % 8;
        for (const bool is_checksum_recomputed : {false, true}) {
            if (is_checksum_recomputed) store(&corrupted[24], std::uint16_t{0});
            if (is_checksum_recomputed)
                store(&corrupted[24],
                      static_cast<std::uint16_t>(~fold_sum(compute_ones_complement_sum(&corrupted[14], 20))));
            const bool is_match_expected =
                get_drop_reason(corrupted) == drop_reason::none && corrupted[39] == original[39];
            EXPECT_EQ(read_udp_fast_path(corrupted, receiver, fast_path_datagram), is_match_expected) << bit;
        }
    }
}

}  // namespace
}  // namespace systole::net
