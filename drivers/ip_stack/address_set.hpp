#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "engine/net/endpoint.hpp"

namespace systole::drivers {

/// A set of addresses, stored as one 64-bit mask for each aligned block of 64, so that a range of thousands
/// fits in the CPU cache. Only `insert` allocates.
class address_set {
public:
    void insert(const net::ip_address& address) { blocks_[get_block_key(address)] |= get_bit_mask(address); }

    [[nodiscard]] bool contains(const net::ip_address& address) const noexcept {
        const auto block = blocks_.find(get_block_key(address));
        return block != blocks_.end() && (block->second & get_bit_mask(address)) != 0;
    }

    [[nodiscard]] bool empty() const noexcept { return blocks_.empty(); }

private:
    struct address_hash {
        using is_avalanching = void;
        std::size_t operator()(const net::ip_address& address) const noexcept { return address.hash(0); }
    };

    static net::ip_address get_block_key(const net::ip_address& address) noexcept {
        auto words = std::bit_cast<std::array<std::uint64_t, 2>>(address);
        words[1] &= ~__builtin_bswap64(63);
        return std::bit_cast<net::ip_address>(words);
    }
    static std::uint64_t get_bit_mask(const net::ip_address& address) noexcept {
        return 1ULL << (address.octets.back() & 63);
    }

    boost::unordered_flat_map<net::ip_address, std::uint64_t, address_hash> blocks_;
};

}  // namespace systole::drivers
