#pragma once

#include <sodium/crypto_shorthash_siphash24.h>

#include <array>
#include <cassert>
#include <cstdint>
#include <optional>

#include "engine/net/bytes.hpp"
#include "engine/time/time.hpp"

namespace systole::net {

using cluster_key = std::array<std::uint8_t, 32>;
using mac_key = std::array<std::uint8_t, 16>;
using long_mac = std::array<std::uint8_t, 16>;

/// SipHash-2-4 with 64 bits of output.
inline std::uint64_t compute_short_mac(bytes message, const mac_key& key) noexcept {
    std::array<std::uint8_t, 8> mac;
    crypto_shorthash_siphash24(mac.data(), message.data(), message.size(), key.data());
    return load<std::uint64_t>(mac.data());
}

/// SipHash-2-4 with 128 bits of output.
inline long_mac compute_long_mac(bytes message, const mac_key& key) noexcept {
    long_mac mac;
    crypto_shorthash_siphashx24(mac.data(), message.data(), message.size(), key.data());
    return mac;
}

/// The subkeys derived from one cluster key, one for each purpose.
struct key_set {
    explicit key_set(const cluster_key& key);

    mac_key handshake_key;
    mac_key stream_mac_key;
};

/// A node's keys. It signs with the primary key and, during a key rotation, also accepts a secondary key.
class key_ring {
public:
    explicit key_ring(const cluster_key& primary_key, const std::optional<cluster_key>& secondary_key = {})
        : keys_{key_set{primary_key}, key_set{secondary_key.value_or(primary_key)}},
          key_count_{secondary_key ? 2U : 1U} {}

    [[nodiscard]] const key_set& get_primary_keys() const noexcept { return keys_[0]; }
    [[nodiscard]] std::span<const key_set> get_key_sets() const noexcept {
        return {keys_.data(), key_count_};
    }

private:
    std::array<key_set, 2> keys_;
    std::size_t key_count_;
};

/// Fills `out` from the operating system's secure generator. Throws if libsodium cannot be initialised.
void fill_random(mutable_bytes out);

/// A cryptographic generator (SipHash in counter mode) for one thread. It makes no system call, and is
/// deterministic for a given seed, as the simulation requires.
class random_stream {
public:
    explicit random_stream(const mac_key& seed) noexcept : seed_{seed} {}

    static random_stream from_system() {
        mac_key seed;
        fill_random(seed);
        return random_stream{seed};
    }

    mac_key generate_key() noexcept {
        const auto counter = std::bit_cast<std::array<std::uint8_t, 8>>(++counter_);
        return compute_long_mac(counter, seed_);
    }

    std::uint64_t next() noexcept { return load<std::uint64_t>(generate_key().data()); }

    /// Returns a uniform value in [0, `max_duration`].
    duration generate_duration(duration max_duration) noexcept {
        assert(max_duration >= 0ns);
        return duration{
            static_cast<std::int64_t>(next() % (static_cast<std::uint64_t>(max_duration.count()) + 1))};
    }

    /// Returns an independent generator seeded from this one.
    random_stream split() noexcept { return random_stream{generate_key()}; }

private:
    mac_key seed_;
    std::uint64_t counter_ = 0;
};

}  // namespace systole::net
