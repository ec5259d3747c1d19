#include "engine/protocols/native/codec.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace systole::native {
namespace {

// The expected bytes follow the table in docs/protocol.md.
TEST(stream_message, has_the_specified_layout) {
    const stream_message message{stream_token::make(1, 0x040302, 0x08070605),
                                 message_type::heartbeat,
                                 0x14131211,
                                 microseconds{0x24232221},
                                 microseconds{0x363534333231},
                                 incarnation_id{0x4847464544434241}};
    net::tx_datagram out;
    message.encode(out);
    const std::vector<std::uint8_t> expected_bytes{16,   0x11, 0x12, 0x13, 0x14, 0x21, 0x22, 0x23,
                                                   0x24, 0x31, 0x32, 0x33, 0x34, 0x35, 0x36};
    EXPECT_THAT(out.get_payload().first(9), testing::ElementsAre(1, 1, 2, 3, 4, 5, 6, 7, 8));
    EXPECT_THAT(out.get_payload().subspan(9, 15), testing::ElementsAreArray(expected_bytes));
    EXPECT_THAT(out.get_payload().subspan(24, 8),
                testing::ElementsAre(0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48));
    const auto decoded_message = stream_message::decode(out.get_payload());
    EXPECT_TRUE(decoded_message.send_time == message.send_time &&
                decoded_message.interval == message.interval && decoded_message.token.get_slot() == 0x040302);
}

}  // namespace
}  // namespace systole::native
