#include "engine/net/endpoint.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cassert>
#include <charconv>
#include <stdexcept>

namespace systole::net {

bool ip_address::has_same_prefix(const ip_address& rhs, unsigned prefix_length) const noexcept {
    const unsigned bit_count = prefix_length + (is_v4() ? 96 : 0);
    assert(bit_count <= 128);
    const __uint128_t difference = __uint128_t{__builtin_bswap64(get_high_word() ^ rhs.get_high_word())}
                                       << 64 |
                                   __builtin_bswap64(get_low_word() ^ rhs.get_low_word());
    return bit_count == 0 || difference >> (128 - bit_count) == 0;
}

ip_address parse_address(std::string_view text) {
    const std::string null_terminated_text{text};
    ip_address address;
    if (std::uint32_t v4_address = 0; inet_pton(AF_INET, null_terminated_text.c_str(), &v4_address) == 1)
        return ip_address::from_v4(v4_address);
    if (inet_pton(AF_INET6, null_terminated_text.c_str(), address.octets.data()) == 1) return address;
    throw std::invalid_argument{'"' + null_terminated_text +
                                "\" is not an IP address; write one like 192.0.2.1 or 2001:db8::1"};
}

endpoint parse_endpoint(std::string_view text, std::uint16_t fallback_port) {
    std::string_view host = text;
    std::uint16_t port = fallback_port;
    const auto colon_index = text.rfind(':');
    if (colon_index != std::string_view::npos &&
        (text.find(':') == colon_index || text.substr(0, colon_index).ends_with(']'))) {
        host = text.substr(0, colon_index);
        const auto [parse_end, error] = std::from_chars(text.begin() + colon_index + 1, text.end(), port);
        if (error != std::errc{} || parse_end != text.end() || port == 0) {
            throw std::invalid_argument{'"' + std::string{text} +
                                        "\" needs a port from 1 to 65535 after the colon"};
        }
    }
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    return {parse_address(host), port};
}

std::string to_text(const ip_address& address) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    const bool is_ipv4 = address.is_v4();
    return inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &address.octets[is_ipv4 ? 12 : 0], text.data(),
                     text.size());
}

std::string to_text(const endpoint& target) {
    const std::string host = to_text(target.address);
    return (target.address.is_v4() ? host : '[' + host + ']') + ':' + std::to_string(target.port);
}

}  // namespace systole::net
