#include "engine/protocols/protocol_list.hpp"
#include "tests/engine/protocols/bfd/packets.hpp"

namespace systole::test {
namespace {

TEST(bfd_steering, follows_the_discriminator_or_else_the_source) {
    const net::endpoint from{net::parse_address("198.18.0.9"), 49152};
    const auto get_owner = [&](std::uint32_t your_discriminator) {
        const packet_bytes encoded = encode_packet(make_packet(bfd::state::down, your_discriminator));
        return net::transport_table{protocol_transports}.get_owner_shard(
            {.payload = encoded, .from = from, .to = {{}, bfd::multihop_port}}, 0, 5);
    };
    EXPECT_EQ(get_owner(0x8000'1203), 3U);
    EXPECT_LT(get_owner(0xffff'ffff), 5U);
    EXPECT_EQ(get_owner(0), net::get_shard_for_address(from.address, 5));
}

}  // namespace
}  // namespace systole::test
