#pragma once

#include <algorithm>
#include <string>

#include "engine/net/endpoint.hpp"

namespace systole {

/// A peer's configured location: an IP endpoint, or a host name and a port.
struct destination {
    net::endpoint address;  ///< Its IP address is a wildcard until `host` has been resolved.
    std::string host;       ///< Empty for an IP endpoint.

    /// Parses "HOST[:PORT]" or an IP endpoint, using `fallback_port` if `text` has no port. Throws
    /// std::invalid_argument.
    static destination parse(std::string_view text, std::uint16_t fallback_port = net::default_port) {
        const std::string_view host = text.substr(0, text.find(':'));
        if (text.find(':') != text.rfind(':') || !is_host_name(host))
            return {net::parse_endpoint(text, fallback_port)};
        return {net::parse_endpoint("0.0.0.0" + std::string{text.substr(host.size())}, fallback_port),
                std::string{host}};
    }

private:
    /// The last label must start with a letter, so that a mistyped IP address is not taken for a host name.
    static bool is_host_name(std::string_view text) noexcept {
        if (text.ends_with('.')) text.remove_suffix(1);
        const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
        const auto is_allowed = [&](char c) {
            return is_letter(c) || (c >= '0' && c <= '9') || c == '-' || c == '.' || c == '_';
        };
        const std::string_view last_label = text.substr(text.rfind('.') + 1);
        return !last_label.empty() && is_letter(last_label.front()) && text.size() <= 253 &&
               std::ranges::all_of(text, is_allowed);
    }
};

}  // namespace systole
