#include "engine/protocols/bfd/authentication.hpp"

#include <nettle/md5.h>
#include <nettle/memops.h>
#include <nettle/sha1.h>

#include <algorithm>
#include <cassert>

namespace systole::bfd {
namespace {

constexpr std::size_t password_offset = control_packet::size + 3;
constexpr std::size_t digest_offset = control_packet::size + 8;

using hashed_packet = std::array<std::uint8_t, digest_offset + SHA1_DIGEST_SIZE>;

static_assert(sizeof(hashed_packet) == max_packet_size &&
              get_max_secret_size(auth_type::keyed_sha1) == SHA1_DIGEST_SIZE &&
              get_max_secret_size(auth_type::keyed_md5) == MD5_DIGEST_SIZE);

std::size_t compute_packet_length(auth_type type, const auth_key& key) noexcept {
    assert(key.secret.size() <= get_max_secret_size(type));
    return has_sequence(type) ? digest_offset + get_max_secret_size(type)
                              : password_offset + key.secret.size();
}

/// Writes to `digest` the hash of `packet` with the zero-padded key in its digest field (6.7.3 and 6.7.4).
void write_digest(auth_type type, const auth_key& key, const std::uint8_t* packet,
                  std::uint8_t* digest) noexcept {
    hashed_packet hash_input{};
    std::ranges::copy(key.secret, std::copy_n(packet, digest_offset, hash_input.begin()));
    if (get_max_secret_size(type) == SHA1_DIGEST_SIZE) {
        sha1_ctx hash;
        sha1_init(&hash);
        sha1_update(&hash, digest_offset + SHA1_DIGEST_SIZE, hash_input.data());
        sha1_digest(&hash, SHA1_DIGEST_SIZE, digest);
    } else {
        md5_ctx hash;
        md5_init(&hash);
        md5_update(&hash, digest_offset + MD5_DIGEST_SIZE, hash_input.data());
        md5_digest(&hash, MD5_DIGEST_SIZE, digest);
    }
}

}  // namespace

std::uint8_t authentication::sign(control_packet packet, std::uint32_t sequence,
                                  std::uint8_t* out) const noexcept {
    assert(type != auth_type::none && !keys.empty());
    const auth_key& key = keys.front();
    packet.is_authenticated = true;
    packet.length = static_cast<std::uint8_t>(compute_packet_length(type, key));
    encode(packet, out);
    net::byte_writer section{out + control_packet::size};
    section.put(type, static_cast<std::uint8_t>(packet.length - control_packet::size), key.id);
    if (has_sequence(type)) {
        section.put(std::uint8_t{0}, __builtin_bswap32(sequence));
        write_digest(type, key, out, out + digest_offset);
    } else {
        section.put_range(key.secret.data(), key.secret.size());
    }
    return packet.length;
}

bool authentication::verify(net::bytes message) const noexcept {
    if (message.size() < password_offset || auth_type{message[control_packet::size]} != type) return false;
    const auto key = std::ranges::find(keys, message[control_packet::size + 2], &auth_key::id);
    if (key == keys.end() || message.size() != compute_packet_length(type, *key) ||
        message[control_packet::size + 1] != message.size() - control_packet::size) {
        return false;
    }
    if (!has_sequence(type))
        return memeql_sec(&message[password_offset], key->secret.data(), key->secret.size()) != 0;
    std::array<std::uint8_t, SHA1_DIGEST_SIZE> digest;
    write_digest(type, *key, message.data(), digest.data());
    return memeql_sec(&message[digest_offset], digest.data(), get_max_secret_size(type)) != 0;
}

}  // namespace systole::bfd
