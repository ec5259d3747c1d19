#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "engine/net/bytes.hpp"

namespace systole::net {

/// An IPv6 address, or an IPv4-mapped address (::ffff:a.b.c.d).
struct ip_address {
    std::array<std::uint8_t, 16> octets{};

    /// `address` is in network byte order, like the result of get_v4().
    static ip_address from_v4(std::uint32_t address) noexcept {
        return std::bit_cast<ip_address>(
            std::array<std::uint64_t, 2>{0, std::uint64_t{address} << 32 | v4_mapped_prefix});
    }

    [[nodiscard]] bool is_v4() const noexcept {
        return get_high_word() == 0 && static_cast<std::uint32_t>(get_low_word()) == v4_mapped_prefix;
    }
    [[nodiscard]] std::uint32_t get_v4() const noexcept { return load<std::uint32_t>(&octets[12]); }
    [[nodiscard]] bool is_wildcard() const noexcept { return *this == ip_address{} || *this == from_v4(0); }
    [[nodiscard]] bool is_link_local() const noexcept {
        return octets[0] == 0xfe && (octets[1] & 0xc0) == 0x80;
    }

    /// Whether the first `prefix_length` bits are equal, counted within this address's family.
    [[nodiscard]] bool has_same_prefix(const ip_address& rhs, unsigned prefix_length) const noexcept;

    [[nodiscard]] std::uint64_t hash(std::uint64_t seed) const noexcept {
        const auto fold_multiply = [](std::uint64_t value) {
            const __uint128_t product = __uint128_t{value} * 0x9e37'79b9'7f4a'7c15;
            return static_cast<std::uint64_t>(product ^ product >> 64);
        };
        return fold_multiply(fold_multiply(get_high_word() ^ seed) ^ __builtin_bswap64(get_low_word()));
    }

    bool operator==(const ip_address& rhs) const noexcept {
        return get_high_word() == rhs.get_high_word() && get_low_word() == rhs.get_low_word();
    }

private:
    static constexpr std::uint32_t v4_mapped_prefix = 0xffff'0000;

    [[nodiscard]] std::uint64_t get_high_word() const noexcept { return load<std::uint64_t>(&octets[0]); }
    [[nodiscard]] std::uint64_t get_low_word() const noexcept { return load<std::uint64_t>(&octets[8]); }
};

struct endpoint {
    ip_address address;
    std::uint16_t port = 0;

    bool operator==(const endpoint&) const = default;
};

// Both types are copied as bytes to and from packets and shared memory.
static_assert(sizeof(ip_address) == 16 && sizeof(endpoint) == 18 && offsetof(endpoint, port) == 16);

inline constexpr std::uint16_t default_port = 7380;

/// Parses a numeric IPv4 or IPv6 address. Throws std::invalid_argument.
ip_address parse_address(std::string_view text);

/// Parses "192.0.2.1:7380", "[2001:db8::1]:7380", or an address alone, which gets `fallback_port`.
/// Throws std::invalid_argument.
endpoint parse_endpoint(std::string_view text, std::uint16_t fallback_port = default_port);

std::string to_text(const ip_address& address);
std::string to_text(const endpoint& target);

}  // namespace systole::net
