#include "engine/group/frame_authenticator.hpp"

#include <sodium.h>

#include <cstring>

namespace systole::group {

hello_message hello_message::from_name(std::string_view name) {
    hello_message result;
    randombytes_buf(result.nonce.data(), result.nonce.size());
    name.copy(result.sender.data(), result.sender.size() - 1);
    return result;
}

std::string_view hello_message::get_name() const noexcept {
    return {sender.data(), strnlen(sender.data(), sender.size())};
}

frame_authenticator::frame_authenticator(std::span<const std::uint8_t, 32> cluster_key,
                                         const hello_message& sender,
                                         const hello_message& receiver) noexcept {
    const std::array hello_messages{sender, receiver};
    crypto_generichash(key_.data(), key_.size(),
                       reinterpret_cast<const unsigned char*>(hello_messages.data()), sizeof hello_messages,
                       cluster_key.data(), cluster_key.size());
}

// ChaCha20-Poly1305 with the frame as associated data: like heartbeats, frames are not encrypted.
frame_authenticator::tag frame_authenticator::sign_next(std::string_view frame) noexcept {
    std::array<std::uint8_t, crypto_aead_chacha20poly1305_ietf_NPUBBYTES> nonce{};
    std::memcpy(nonce.data(), &++frame_count_, sizeof frame_count_);
    tag result{};
    crypto_aead_chacha20poly1305_ietf_encrypt(result.data(), nullptr, nullptr, 0,
                                              reinterpret_cast<const unsigned char*>(frame.data()),
                                              frame.size(), nullptr, nonce.data(), key_.data());
    return result;
}

bool frame_authenticator::verify_next(std::string_view frame, const tag& received_tag) noexcept {
    return crypto_verify_16(sign_next(frame).data(), received_tag.data()) == 0;
}

}  // namespace systole::group
