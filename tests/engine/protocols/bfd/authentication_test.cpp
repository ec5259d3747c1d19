#include "engine/protocols/bfd/authentication.hpp"

#include <rapidcheck.h>

#include "tests/engine/protocols/bfd/packets.hpp"

namespace systole::test {
namespace {

// The digests were computed with Python's hashlib.
TEST(bfd_auth, s6_7_sections_are_as_specified) {
    const auto sign_with = [](bfd::auth_type type) {
        const bfd::authentication auth{type, {make_key(2, "secret")}};
        return encode_packet(make_packet(bfd::state::up, 5), &auth, 0x01020304);
    };
    const std::string body = "0000004d 00000005 00002710 00002710 00000000 ";
    EXPECT_EQ(sign_with(bfd::auth_type::simple), from_hex("20c40321" + body + "01 09 02 736563726574"));
    EXPECT_EQ(sign_with(bfd::auth_type::keyed_md5),
              from_hex("20c40330" + body + "02 18 02 00 01020304 114ecfd2934dc37c3929a77de1201b74"));
    EXPECT_EQ(sign_with(bfd::auth_type::meticulous_md5),
              from_hex("20c40330" + body + "03 18 02 00 01020304 643c69341ad91e35e723ddc09e4ae7ac"));
    EXPECT_EQ(sign_with(bfd::auth_type::keyed_sha1),
              from_hex("20c40334" + body + "04 1c 02 00 01020304 8144819bc236df1d119cad3cdc26ccff8220b04d"));
    EXPECT_EQ(sign_with(bfd::auth_type::meticulous_sha1),
              from_hex("20c40334" + body + "05 1c 02 00 01020304 144b4de8e953f0ae897a34f9cf409f1af1e67dcb"));
}

TEST(bfd_auth, s4_4_the_reserved_byte_is_ignored) {
    const bfd::authentication auth{bfd::auth_type::meticulous_sha1, {make_key(2, "secret")}};
    EXPECT_TRUE(
        auth.verify(from_hex("20c40334 0000004d 00000005 00002710 00002710 00000000 05 1c 02 ff 01020304 "
                             "1844c373cabce7939aebbfab1b7470f54b5879e8")));
}

TEST(bfd_auth, s6_7_any_other_type_key_id_length_or_secret_is_refused) {
    for (const bfd::auth_type type : auth_types) {
        const bfd::authentication local_auth{type, {make_key(1, "first"), make_key(2, "second")}};
        const auto is_accepted = [&](const bfd::authentication& remote_auth) {
            return local_auth.verify(encode_packet(make_packet(bfd::state::up, 5), &remote_auth));
        };
        EXPECT_TRUE(is_accepted(local_auth) && is_accepted({type, {make_key(2, "second")}}));
        EXPECT_FALSE(
            is_accepted({type, {make_key(3, "second")}}) || is_accepted({type, {make_key(1, "second")}}) ||
            is_accepted({type, {make_key(1, "firsT")}}) || is_accepted({type, {make_key(1, "firs")}}));
        for (const bfd::auth_type other_type : auth_types)
            EXPECT_EQ(is_accepted({other_type, local_auth.keys}), other_type == type);

        const packet_bytes valid_packet = encode_packet(make_packet(bfd::state::up, 5), &local_auth);
        for (std::size_t bit = has_sequence(type) ? 0 : 8 * bfd::control_packet::size;
             bit < 8 * valid_packet.size(); ++bit) {
            packet_bytes corrupted = valid_packet;
            corrupted[bit / 8] ^= 1 << bit % 8;
            EXPECT_FALSE(local_auth.verify(corrupted)) << "bit " << bit;
        }
    }
}

TEST(bfd_auth, maximum_length_secrets_fit) {
    for (const bfd::auth_type type : auth_types) {
        const bfd::authentication auth{type, {make_key(0, std::string(get_max_secret_size(type), '\xff'))}};
        const packet_bytes encoded = encode_packet(make_packet(bfd::state::up, 5), &auth);
        EXPECT_TRUE(auth.verify(encoded));
        EXPECT_LE(encoded.size(), net::max_payload_size - sizeof(net::tx_source));
    }
}

TEST(bfd_auth, rejects_truncated_or_corrupted_packets) {
    EXPECT_TRUE(rc::check([](const packet_bytes& random_suffix, std::uint8_t truncated_size) {
        const bfd::authentication auth{*rc::gen::elementOf(auth_types), {make_key(2, "secret")}};
        packet_bytes encoded = encode_packet(make_packet(bfd::state::up, 5), &auth);
        const packet_bytes original = encoded;
        encoded.resize(truncated_size % encoded.size());
        encoded.insert(encoded.end(), random_suffix.begin(), random_suffix.end());
        bfd::control_packet packet;
        if (decode(encoded, packet) != drop_reason::none) return;
        encoded.resize(packet.length);
        RC_ASSERT(auth.verify(encoded) == (encoded == original));
    }));
}

}  // namespace
}  // namespace systole::test
