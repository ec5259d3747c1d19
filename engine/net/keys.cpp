#include "engine/net/keys.hpp"

#include <sodium.h>

#include <stdexcept>

namespace systole::net {
namespace {

void initialize_sodium() {
    if (sodium_init() < 0) throw std::runtime_error{"sodium_init failed"};
}

static_assert(sizeof(cluster_key) == crypto_kdf_KEYBYTES &&
              sizeof(mac_key) == crypto_shorthash_siphash24_KEYBYTES &&
              sizeof(long_mac) == crypto_shorthash_siphashx24_BYTES);

mac_key derive_key(const cluster_key& key, std::uint64_t subkey_id) {
    initialize_sodium();
    mac_key derived_key;
    crypto_kdf_derive_from_key(derived_key.data(), derived_key.size(), subkey_id, "systole1", key.data());
    return derived_key;
}

}  // namespace

key_set::key_set(const cluster_key& key)
    : handshake_key{derive_key(key, 1)}, stream_mac_key{derive_key(key, 2)} {}

void fill_random(mutable_bytes out) {
    initialize_sodium();
    randombytes_buf(out.data(), out.size());
}

}  // namespace systole::net
