#pragma once

#include <nettle/cmac.h>

#include <cassert>

#include "engine/protocols/native/codec.hpp"

// A stream message's MAC is the AES-CMAC (RFC 4493) of 32 bytes that identify the stream and 16 bytes of the
// message. Each stream stores the CMAC state after the first 32, which leaves one AES block per message. All
// streams share the AES key, so the blocks of a burst are encrypted in one pipelined call.
namespace systole::native {

using cipher_block = std::array<std::uint64_t, 2>;

/// An index into a shard's stream_ciphers.
enum class cipher_id : std::uint8_t {};

struct stream_key {
    cipher_block state;  ///< the CMAC state after the stream's 32 bytes; secret
    cipher_id cipher;
};

/// An LRU cache of a shard's AES key schedules. A stream uses a retired key until it is renewed, so the cache
/// is larger than a key ring. Poll thread only.
class stream_ciphers {
public:
    static constexpr std::size_t capacity = 4;

    /// Returns a stream's key. It changes when either side restarts, so recorded streams cannot be replayed.
    stream_key derive_stream_key(const net::key_set& keys, stream_token token, monitor_id monitor,
                                 incarnation_id incarnation) noexcept;

    /// Encrypts `blocks` in place, which completes their CMACs.
    void encrypt_blocks(cipher_id cipher, std::span<cipher_block> blocks) const noexcept {
        assert(static_cast<std::size_t>(cipher) < capacity);
        auto* const bytes = reinterpret_cast<std::uint8_t*>(blocks.data());
        aes128_encrypt(&entries_[static_cast<std::size_t>(cipher)].cmac.cipher, blocks.size_bytes(), bytes,
                       bytes);
    }

private:
    struct entry {
        net::mac_key key;
        std::uint64_t last_use;  // 0 if the entry is unused
        cmac_aes128_ctx cmac;
        aes128_ctx decrypt_context;
    };

    entry& find_or_add_entry(const net::mac_key& key) noexcept;

    std::array<entry, capacity> entries_{};
    std::uint64_t use_count_ = 0;
};

/// Computes the MACs of up to one burst of stream messages: set() each, call compute_macs(), then index.
class mac_batch {
public:
    /// `authenticated_block` is the result of stream_message::read_authenticated_block().
    void set(std::size_t index, const stream_key& key, const cipher_block& authenticated_block) noexcept {
        assert(index < blocks_.size());
        blocks_[index] = {key.state[0] ^ authenticated_block[0], key.state[1] ^ authenticated_block[1]};
        ciphers_[index] = key.cipher;
    }

    /// Computes the MACs at indexes 0 to `count - 1`, all of which must have been set.
    void compute_macs(const stream_ciphers& ciphers, std::size_t count) noexcept {
        assert(count <= blocks_.size());
        for (std::size_t begin = 0, end = 0; begin < count; begin = end) {
            while (end < count && ciphers_[end] == ciphers_[begin]) ++end;
            ciphers.encrypt_blocks(ciphers_[begin], std::span{blocks_}.subspan(begin, end - begin));
        }
    }

    std::uint64_t operator[](std::size_t index) const noexcept { return blocks_[index][0]; }

private:
    alignas(64) std::array<cipher_block, net::max_burst_size> blocks_;
    std::array<cipher_id, net::max_burst_size> ciphers_;
};

}  // namespace systole::native
