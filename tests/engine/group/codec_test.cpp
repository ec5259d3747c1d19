#include "engine/group/codec.hpp"

#include <gmock/gmock.h>

namespace systole::group::test {
namespace {

name_list make_suspect_list(std::string_view name) {
    name_list names;
    names.push_back(name, verdict::suspect);
    return names;
}

TEST(codec, message_round_trips_and_corrupted_input_is_rejected_or_round_trips) {
    message sent_message;
    sent_message.header = {.id = {run_id{1}, 2, instant{3ns}}, .is_snapshot = true};
    sent_message.failed_peers = make_suspect_list("peer4");
    sent_message.state.next_estimate = {
        5, 4, std::make_shared<const view_change>(view_change{{state_id{6}}, make_suspect_list("peer7")}),
        true};
    sent_message.votes.push_back(std::string(max_name_length, 'x'), verdict::alive);
    const std::string bytes = encode(sent_message);
    const message received = decode_message(bytes);
    EXPECT_EQ(received.votes, sent_message.votes);
    EXPECT_EQ(received.state.next_estimate.value->peers, sent_message.state.next_estimate.value->peers);
    EXPECT_EQ(encode(received), bytes);

    for (std::size_t offset = 0; offset < bytes.size(); ++offset) {
        EXPECT_THROW(decode_message(bytes.substr(0, offset)), decode_error);
        std::string corrupted_bytes = bytes;
        corrupted_bytes[offset] ^= '\x81';
        try {
            EXPECT_EQ(encode(decode_message(corrupted_bytes)), corrupted_bytes);
        } catch (const decode_error&) {
            continue;
        }
    }
}

}  // namespace
}  // namespace systole::group::test
