#include "engine/protocols/native/stream_mac.hpp"

#include <algorithm>

namespace systole::native {

stream_ciphers::entry& stream_ciphers::find_or_add_entry(const net::mac_key& key) noexcept {
    const auto has_key = [&](const entry& candidate) {
        return candidate.last_use != 0 && candidate.key == key;
    };
    auto* match = std::ranges::find_if(entries_, has_key);
    if (match == entries_.end()) {
        match = std::ranges::min_element(entries_, {}, &entry::last_use);
        match->key = key;
        cmac_aes128_set_key(&match->cmac, key.data());
        aes128_set_decrypt_key(&match->decrypt_context, key.data());
    }
    match->last_use = ++use_count_;
    return *match;
}

// CMAC's last step encrypts its state XOR the last block. With a last block of zeros, decrypting the result
// therefore yields the state.
stream_key stream_ciphers::derive_stream_key(const net::key_set& keys, stream_token token, monitor_id monitor,
                                             incarnation_id incarnation) noexcept {
    entry& cipher_entry = find_or_add_entry(keys.stream_mac_key);
    std::array<std::uint8_t, 48> message{};
    net::byte_writer{message.data()}.put(token, monitor, incarnation);
    std::array<std::uint8_t, sizeof(cipher_block)> block{};
    cmac_aes128_update(&cipher_entry.cmac, message.size(), message.data());
    cmac_aes128_digest(&cipher_entry.cmac, block.size(), block.data());
    aes128_decrypt(&cipher_entry.decrypt_context, block.size(), block.data(), block.data());
    return {std::bit_cast<cipher_block>(block), static_cast<cipher_id>(&cipher_entry - entries_.data())};
}

}  // namespace systole::native
