#include "engine/protocols/bfd/codec.hpp"

#include "tests/engine/protocols/bfd/packets.hpp"

namespace systole::test {
namespace {

drop_reason decode_with_byte(std::size_t offset, std::uint8_t value) {
    packet_bytes encoded = encode_packet(make_packet(bfd::state::up, 5));
    encoded[offset] = value;
    bfd::control_packet packet;
    return decode(encoded, packet);
}

TEST(bfd_format, s4_1_field_layout_matches_the_rfc) {
    const bfd::control_packet packet{{0x01020304, to_microseconds(1s), to_microseconds(10ms),
                                      bfd::state::init, bfd::diagnostic::administratively_down, 5, true},
                                     0x0a0b0c0d,
                                     true};
    EXPECT_EQ(encode_packet(packet), from_hex("27 a2 05 18 01020304 0a0b0c0d 000f4240 00002710 00000000"));
    EXPECT_EQ(decode_packet(encode_packet(packet)), packet);
    EXPECT_TRUE(decode_packet(from_hex("20 d8 03 18 00000001 00000002 00000003 00000004 0000c350 ffff"))
                    .has_final_bit);
}

TEST(bfd_format, s6_8_6_discards_invalid_packets) {
    EXPECT_EQ(decode_with_byte(0, 0x00), drop_reason::unknown_version);
    EXPECT_EQ(decode_with_byte(0, 0x40), drop_reason::unknown_version);
    EXPECT_EQ(decode_with_byte(3, 23), drop_reason::malformed) << "too short a Length";
    EXPECT_EQ(decode_with_byte(1, 0xc4), drop_reason::malformed) << "too short a Length for the A bit";
    EXPECT_EQ(decode_with_byte(3, 25), drop_reason::malformed) << "a Length beyond the payload";
    EXPECT_EQ(decode_with_byte(2, 0), drop_reason::malformed) << "no Detect Mult";
    EXPECT_EQ(decode_with_byte(1, 0xc1), drop_reason::malformed) << "the M bit";
    EXPECT_EQ(decode_with_byte(7, 0), drop_reason::malformed) << "no My Discriminator";
    EXPECT_EQ(decode_with_byte(11, 0), drop_reason::malformed) << "Up without Your Discriminator";
    bfd::control_packet packet;
    EXPECT_EQ(decode(encode_packet(make_packet(bfd::state::init, 0)), packet), drop_reason::malformed);
    EXPECT_EQ(decode(encode_packet(make_packet(bfd::state::down, 0)), packet), drop_reason::none);
    EXPECT_EQ(decode(encode_packet(make_packet(bfd::state::admin_down, 0)), packet), drop_reason::none);
}

}  // namespace
}  // namespace systole::test
