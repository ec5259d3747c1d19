#pragma once

#include <algorithm>
#include <cassert>
#include <charconv>
#include <stdexcept>

#include "engine/net/endpoint.hpp"

namespace systole {

/// A range of consecutive IP addresses.
struct address_range {
    __uint128_t first;
    std::uint64_t size;  ///< Saturates at UINT64_MAX.

    /// Parses "192.0.2.10-192.0.2.99" or "192.0.2.0/24". A prefix with more than two addresses excludes the
    /// network address and, in IPv4, the broadcast address. Throws std::invalid_argument.
    static address_range parse(const std::string& text) {
        const auto separator_offset = text.find_first_of("-/");
        if (separator_offset == std::string::npos)
            throw std::invalid_argument{R"(write a range like "192.0.2.0/24" or "192.0.2.10-192.0.2.99")"};
        const net::ip_address start = net::parse_address(remove_spaces(text.substr(0, separator_offset)));
        const std::string suffix = remove_spaces(text.substr(separator_offset + 1));
        if (text[separator_offset] == '-') {
            const net::ip_address end = net::parse_address(suffix);
            if (end.is_v4() != start.is_v4() || to_integer(end) < to_integer(start))
                throw std::invalid_argument{
                    "a range must end at or after its start, in the same address family"};
            return from_bounds(to_integer(start), to_integer(end));
        }
        const unsigned address_bits = start.is_v4() ? 32 : 128;
        unsigned prefix_length = 0;
        const auto [end, error] =
            std::from_chars(suffix.data(), suffix.data() + suffix.size(), prefix_length);
        if (error != std::errc{} || end != suffix.data() + suffix.size() || prefix_length == 0 ||
            prefix_length > address_bits)
            throw std::invalid_argument{"the prefix length must be from 1 to " +
                                        std::to_string(address_bits)};
        const __uint128_t host_mask = (__uint128_t{1} << (address_bits - prefix_length)) - 1;
        const __uint128_t network_address = to_integer(start);
        if ((network_address & host_mask) != 0)
            throw std::invalid_argument{"host bits are set: the network address is " +
                                        to_text(to_address(network_address & ~host_mask)) +
                                        "; write that, or a range from one address to another"};
        const bool has_reserved_addresses = host_mask > 1;
        return from_bounds(network_address + has_reserved_addresses,
                           network_address + host_mask - (has_reserved_addresses && start.is_v4()));
    }

    net::ip_address operator[](std::uint64_t index) const noexcept {
        assert(index < size);
        return to_address(first + index);
    }

private:
    static address_range from_bounds(__uint128_t low, __uint128_t high) noexcept {
        assert(low <= high);
        return {low, static_cast<std::uint64_t>(std::min<__uint128_t>(high - low, UINT64_MAX - 1)) + 1};
    }

    static __uint128_t to_integer(net::ip_address address) noexcept {
        std::ranges::reverse(address.octets);
        return std::bit_cast<__uint128_t>(address);
    }

    static net::ip_address to_address(__uint128_t number) noexcept {
        auto address = std::bit_cast<net::ip_address>(number);
        std::ranges::reverse(address.octets);
        return address;
    }

    static std::string remove_spaces(std::string text) {
        std::erase(text, ' ');
        return text;
    }
};

}  // namespace systole
