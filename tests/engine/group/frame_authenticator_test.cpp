#include "engine/group/frame_authenticator.hpp"

#include <gmock/gmock.h>

namespace systole::group::test {
namespace {

TEST(frame_authenticator, rejects_modified_replayed_and_cross_connection_frames) {
    const std::array<std::uint8_t, 32> key{1};
    const std::array<std::uint8_t, 32> other_key{2};
    const hello_message client_hello = hello_message::from_name("a");
    const hello_message server_hello = hello_message::from_name("b");
    const frame_authenticator initial_authenticator{key, client_hello, server_hello};
    const frame_authenticator::tag tag = frame_authenticator{initial_authenticator}.sign_next("frame");

    frame_authenticator receiver = initial_authenticator;
    EXPECT_TRUE(receiver.verify_next("frame", tag));
    EXPECT_FALSE(receiver.verify_next("frame", tag));
    EXPECT_FALSE(frame_authenticator{initial_authenticator}.verify_next("flame", tag));
    EXPECT_FALSE(frame_authenticator(other_key, client_hello, server_hello).verify_next("frame", tag));
    EXPECT_FALSE(frame_authenticator(key, server_hello, client_hello).verify_next("frame", tag));
    EXPECT_FALSE(
        frame_authenticator(key, client_hello, hello_message::from_name("b")).verify_next("frame", tag));
}

}  // namespace
}  // namespace systole::group::test
