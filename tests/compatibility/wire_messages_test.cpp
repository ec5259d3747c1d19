// Each wire message of release 0.1 decodes to literal field values, which encode to the same bytes.
#include <gtest/gtest.h>

#include <cstring>

#include "engine/group/codec.hpp"
#include "engine/group/frame_authenticator.hpp"
#include "engine/protocols/native/stream_mac.hpp"
#include "tests/compatibility/release_files.hpp"

namespace systole::compatibility_test {
namespace {

using byte_vector = std::vector<std::uint8_t>;

constexpr native::stream_token expected_token{0xa1a2'a3a4'0102'0303};
constexpr native::monitor_id expected_monitor{0x1112'1314'1516'1718};
constexpr native::incarnation_id expected_incarnation{0x2122'2324'2526'2728};

struct native_messages_0_1 : testing::Test {
    /// Reads native/`file_stem`.bin into `datagram`, and checks its header against `expected_type`.
    void load_datagram(const std::string& file_stem, native::message_type expected_type) {
        const std::string contents = read_release_file("native/" + file_stem + ".bin");
        datagram.assign(contents.begin(), contents.end());
        ASSERT_EQ(native::check_header(datagram), net::drop_reason::none);
        EXPECT_EQ(native::read_type(datagram), expected_type);
    }

    /// Decodes a message that is not part of a stream, and checks that it encodes to the same bytes.
    template <class Message>
    Message decode_and_reencode(const std::string& file_stem, native::message_type expected_type) {
        load_datagram(file_stem, expected_type);
        Message decoded{};
        EXPECT_EQ(native::decode(datagram, test_keys, decoded), net::drop_reason::none);
        net::tx_datagram encoded{};
        native::encode(decoded, test_keys, encoded);
        expect_same_bytes(encoded);
        return decoded;
    }

    void expect_same_bytes(const net::tx_datagram& encoded) const {
        EXPECT_EQ(byte_vector(encoded.data.begin(), encoded.data.begin() + encoded.size), datagram);
    }

    static void expect_request_id(const native::request_id& actual) {
        EXPECT_EQ(actual.token, expected_token);
        EXPECT_EQ(actual.monitor, expected_monitor);
        EXPECT_EQ(actual.request_time, instant{123'456'789'012ns});
    }

    static void expect_cookie(const native::address_cookie& actual) {
        EXPECT_EQ(actual.issue_time, 987'654'321us);
        EXPECT_EQ(actual.mac, 0x3132'3334'3536'3738);
    }

    net::key_set test_keys{make_test_key(1)};
    byte_vector datagram;  ///< The names in a decoded message point into this.
};

TEST_F(native_messages_0_1, request) {
    const auto decoded = decode_and_reencode<native::request>("01-request", native::message_type::request);
    expect_request_id(decoded.id);
    expect_cookie(decoded.cookie);
    EXPECT_EQ(decoded.interval, 100ms);
    EXPECT_EQ(decoded.name, "db1");
    EXPECT_EQ(decoded.speedup, 5);
    EXPECT_FALSE(decoded.is_service_list_requested);
}

TEST_F(native_messages_0_1, request_for_services) {
    const auto decoded =
        decode_and_reencode<native::request>("01-request-services", native::message_type::request);
    EXPECT_EQ(decoded.name, "db1");
    EXPECT_EQ(decoded.speedup, 1);
    EXPECT_TRUE(decoded.is_service_list_requested);
}

TEST_F(native_messages_0_1, challenge) {
    const auto decoded =
        decode_and_reencode<native::response>("02-challenge", native::message_type::challenge);
    EXPECT_EQ(decoded.type, native::message_type::challenge);
    expect_request_id(decoded.id);
    expect_cookie(decoded.cookie);
}

TEST_F(native_messages_0_1, grant) {
    const auto decoded = decode_and_reencode<native::response>("03-grant", native::message_type::grant);
    EXPECT_EQ(decoded.type, native::message_type::grant);
    expect_request_id(decoded.id);
    expect_cookie(decoded.cookie);
    EXPECT_EQ(decoded.status, native::message_type::hung);
    EXPECT_EQ(decoded.sequence, 0x4142'4344);
    EXPECT_EQ(decoded.interval, 250ms);
    EXPECT_EQ(decoded.send_time.count(), 0x5152'5354'5556);
    EXPECT_EQ(decoded.incarnation, expected_incarnation);
}

TEST_F(native_messages_0_1, offer) {
    const auto decoded = decode_and_reencode<native::offer>("04-offer", native::message_type::offer);
    expect_request_id(decoded.id);
    EXPECT_EQ(decoded.service, "postgres");
}

TEST_F(native_messages_0_1, enrolment) {
    const auto decoded =
        decode_and_reencode<native::enrolment>("05-enrolment", native::message_type::enrolment);
    EXPECT_EQ(decoded.monitor_index, 7);
    expect_cookie(decoded.cookie);
    EXPECT_EQ(decoded.name, "web-1");
}

TEST_F(native_messages_0_1, invitation) {
    const auto decoded =
        decode_and_reencode<native::invitation>("06-invitation", native::message_type::invitation);
    EXPECT_EQ(decoded.monitor_index, 7);
    expect_cookie(decoded.cookie);
}

TEST_F(native_messages_0_1, stream_messages) {
    native::stream_ciphers cipher_cache;
    const native::stream_key derived_key =
        cipher_cache.derive_stream_key(test_keys, expected_token, expected_monitor, expected_incarnation);
    for (const auto& [file_stem, expected_type, expected_sequence] : {
             std::tuple{"16-heartbeat", native::message_type::heartbeat, 0x4142'4310},
             std::tuple{"17-goodbye", native::message_type::goodbye, 0x4142'4311},
             std::tuple{"18-died", native::message_type::died, 0x4142'4312},
             std::tuple{"19-hung", native::message_type::hung, 0x4142'4313},
             std::tuple{"20-grace", native::message_type::grace, 0x4142'4314},
             std::tuple{"21-succeeded", native::message_type::succeeded, 0x4142'4315},
         }) {
        SCOPED_TRACE(file_stem);
        load_datagram(file_stem, expected_type);
        ASSERT_TRUE(native::is_stream_message(datagram));
        const auto decoded = native::stream_message::decode(datagram);
        EXPECT_EQ(decoded.token, expected_token);
        EXPECT_EQ(decoded.type, expected_type);
        EXPECT_EQ(decoded.sequence, expected_sequence);
        EXPECT_EQ(decoded.interval, 250ms);
        EXPECT_EQ(decoded.send_time.count(), 0x5152'5354'5556);
        EXPECT_EQ(decoded.incarnation, expected_incarnation);

        native::mac_batch macs;
        macs.set(0, derived_key, native::stream_message::read_authenticated_block(datagram));
        macs.compute_macs(cipher_cache, 1);
        EXPECT_EQ(native::stream_message::read_mac(datagram), macs[0]);

        net::tx_datagram encoded{};
        decoded.encode(encoded);
        native::stream_message::write_mac(encoded, macs[0]);
        expect_same_bytes(encoded);
    }
}

/// One frame of a group link: a 32-bit payload length, the authentication tag, and the payload.
struct link_frame {
    group::frame_authenticator::tag authentication_tag{};
    std::string payload;
};

link_frame read_link_frame(const std::string& file_stem) {
    const std::string contents = read_release_file("group/" + file_stem + ".bin");
    link_frame result{.payload = contents.substr(20)};
    std::uint32_t payload_length = 0;
    std::memcpy(&payload_length, contents.data(), 4);
    std::memcpy(result.authentication_tag.data(), &contents[4], 16);
    EXPECT_EQ(payload_length, result.payload.size());
    return result;
}

/// Returns the hello of `member_name`, with a nonce that counts up from `first_nonce_byte`.
group::hello_message make_hello(std::string_view member_name, std::uint8_t first_nonce_byte) {
    auto result = group::hello_message::from_name(member_name);
    for (std::uint8_t& nonce_byte : result.nonce) nonce_byte = first_nonce_byte++;
    return result;
}

TEST(group_messages_0_1, hello) {
    for (const auto& [member_name, first_nonce_byte] : {std::pair{"a", 0xa0}, std::pair{"b", 0xb0}}) {
        const std::string contents = read_release_file(std::string{"group/hello-"} + member_name + ".bin");
        const group::hello_message expected = make_hello(member_name, first_nonce_byte);
        EXPECT_STREQ(expected.protocol.data(), "systole group 1");
        EXPECT_EQ(expected.get_name(), member_name);
        EXPECT_EQ(std::string(reinterpret_cast<const char*>(&expected), sizeof expected), contents);
    }
}

TEST(group_messages_0_1, authentication_tags) {
    group::frame_authenticator signer{make_test_key(1), make_hello("a", 0xa0), make_hello("b", 0xb0)};
    group::frame_authenticator verifier = signer;
    for (const char* const file_stem : {"frame-1-address", "frame-2-snapshot", "frame-3-delta"}) {
        const link_frame stored_frame = read_link_frame(file_stem);
        EXPECT_TRUE(verifier.verify_next(stored_frame.payload, stored_frame.authentication_tag)) << file_stem;
        EXPECT_EQ(signer.sign_next(stored_frame.payload), stored_frame.authentication_tag) << file_stem;
    }
}

TEST(group_messages_0_1, heartbeat_address) {
    const std::string payload = read_link_frame("frame-1-address").payload;
    const net::endpoint decoded = net::parse_endpoint(payload);
    EXPECT_EQ(decoded.address, net::parse_address("192.0.2.1"));
    EXPECT_EQ(decoded.port, 7380);
    EXPECT_EQ(net::to_text(decoded), payload);
}

group::voter_set make_voter_set(std::uint64_t first_id, std::uint64_t second_id, std::uint64_t third_id) {
    return {group::state_id{first_id}, group::state_id{second_id}, group::state_id{third_id}};
}

TEST(group_messages_0_1, snapshot) {
    const std::string payload = read_link_frame("frame-2-snapshot").payload;
    const group::message decoded = group::decode_message(payload);
    EXPECT_EQ(decoded.header.id.run, group::run_id{101});
    EXPECT_EQ(decoded.header.id.sequence_number, 102);
    EXPECT_EQ(decoded.header.id.time, instant{103ns});
    EXPECT_EQ(decoded.header.echo.run, group::run_id{104});
    EXPECT_EQ(decoded.header.echo.sequence_number, 105);
    EXPECT_EQ(decoded.header.echo.time, instant{106ns});
    EXPECT_TRUE(decoded.header.is_snapshot);
    EXPECT_FALSE(decoded.header.is_snapshot_requested);
    EXPECT_EQ(decoded.member_list_digest, 107);
    EXPECT_EQ(decoded.state.id, group::state_id{201});
    EXPECT_EQ(decoded.state.start_count, 3);
    EXPECT_TRUE(decoded.state.is_awaiting_readmission);
    EXPECT_EQ(decoded.state.epoch_floor, 4);
    EXPECT_EQ(decoded.state.view.epoch, 5);
    EXPECT_EQ(decoded.state.view.decision_round, 6);
    EXPECT_EQ(decoded.state.view.voters, make_voter_set(201, 202, 203));
    EXPECT_EQ(decoded.state.next_estimate.round, 8);
    EXPECT_EQ(decoded.state.next_estimate.adopted_round, 7);
    EXPECT_TRUE(decoded.state.next_estimate.has_nack);
    ASSERT_NE(decoded.state.next_estimate.value, nullptr);
    EXPECT_EQ(decoded.state.next_estimate.value->voters, make_voter_set(201, 202, 204));
    EXPECT_EQ(list_entries(decoded.state.next_estimate.value->peers),
              (verdict_entries{{"db2", group::verdict::suspect}, {"db1", group::verdict::alive}}));
    EXPECT_EQ(decoded.unjoined_members, make_voter_set(301, 302, 0));
    EXPECT_EQ(list_entries(decoded.votes), (verdict_entries{{"db1", group::verdict::alive},
                                                            {"db2", group::verdict::suspect},
                                                            {"db3/postgres", group::verdict::abstain}}));
    EXPECT_EQ(list_entries(decoded.failed_peers.value()),
              (verdict_entries{{"db1", group::verdict::suspect}}));
    EXPECT_EQ(group::encode(decoded), payload);
}

TEST(group_messages_0_1, delta) {
    const std::string payload = read_link_frame("frame-3-delta").payload;
    const group::message decoded = group::decode_message(payload);
    EXPECT_EQ(decoded.header.id.sequence_number, 103);
    EXPECT_FALSE(decoded.header.is_snapshot);
    EXPECT_TRUE(decoded.header.is_snapshot_requested);
    EXPECT_FALSE(decoded.state.is_awaiting_readmission);
    EXPECT_EQ(decoded.state.view.epoch, 6);
    EXPECT_EQ(decoded.state.view.decision_round, 8);
    EXPECT_EQ(decoded.state.view.voters, make_voter_set(201, 202, 204));
    EXPECT_EQ(decoded.state.next_estimate.round, 9);
    EXPECT_EQ(decoded.state.next_estimate.adopted_round, 0);
    EXPECT_FALSE(decoded.state.next_estimate.has_nack);
    EXPECT_EQ(decoded.state.next_estimate.value, nullptr);
    EXPECT_EQ(list_entries(decoded.votes), (verdict_entries{{"db2", group::verdict::alive}}));
    EXPECT_FALSE(decoded.failed_peers.has_value());
    EXPECT_EQ(group::encode(decoded), payload);
}

}  // namespace
}  // namespace systole::compatibility_test
