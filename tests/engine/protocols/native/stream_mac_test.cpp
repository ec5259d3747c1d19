#include "engine/protocols/native/stream_mac.hpp"

#include <gtest/gtest.h>

#include <array>

namespace systole::native {
namespace {

// The reference is Nettle's complete CMAC over the bytes that docs/protocol.md specifies.
TEST(stream_message, a_batch_of_macs_is_aes_cmac_under_any_mix_of_keys) {
    net::random_stream random{{3}};
    const std::array keys{net::key_set{{1}}, net::key_set{{2}}, net::key_set{{3}}};
    stream_ciphers ciphers;
    mac_batch macs;
    std::array<std::uint64_t, net::max_burst_size> expected{};
    for (std::size_t index = 0; index < net::max_burst_size; ++index) {
        const net::key_set& key = keys[random.next() % keys.size()];
        const std::array<std::uint64_t, 6> message{random.next(), random.next(), random.next(), 0,
                                                   random.next(), random.next()};
        macs.set(
            index,
            ciphers.derive_stream_key(key, {message[0]}, monitor_id{message[1]}, incarnation_id{message[2]}),
            {message[4], message[5]});
        cmac_aes128_ctx reference_cmac{};
        cmac_aes128_set_key(&reference_cmac, key.stream_mac_key.data());
        cmac_aes128_update(&reference_cmac, sizeof message,
                           reinterpret_cast<const std::uint8_t*>(message.data()));
        cmac_aes128_digest(&reference_cmac, sizeof expected[index],
                           reinterpret_cast<std::uint8_t*>(&expected[index]));
    }
    macs.compute_macs(ciphers, net::max_burst_size);
    for (std::size_t index = 0; index < net::max_burst_size; ++index) EXPECT_EQ(macs[index], expected[index]);
}

}  // namespace
}  // namespace systole::native
