#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace systole::net {

inline constexpr std::size_t max_name_length = 79;

inline constexpr std::string_view name_rule =
    "use up to 79 letters, digits and . _ - @ : and start with a letter or digit";

/// Whether `name` is a valid node or service name. The rule makes escaping unnecessary in paths, terminals,
/// metrics and shell commands.
constexpr bool is_simple_name(std::string_view name) noexcept {
    const auto is_alphanumeric = [](char character) {
        return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
               (character >= '0' && character <= '9');
    };
    const auto is_allowed = [&](char character) {
        return is_alphanumeric(character) || character == '.' || character == '_' || character == '-' ||
               character == '@' || character == ':';
    };
    return !name.empty() && name.size() <= max_name_length && is_alphanumeric(name.front()) &&
           std::ranges::all_of(name, is_allowed);
}

/// Whether `name` has the form `node` or `node/service`.
constexpr bool is_peer_name(std::string_view name) noexcept {
    const auto slash_index = name.find('/');
    return name.size() <= max_name_length && is_simple_name(name.substr(0, slash_index)) &&
           (slash_index == std::string_view::npos || is_simple_name(name.substr(slash_index + 1)));
}

/// FNV-1a, folded to 32 bits. The wire and shared-memory formats both depend on it.
constexpr std::uint32_t hash_name(std::string_view name) noexcept {
    std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
    for (const char character : name) hash = (hash ^ static_cast<std::uint8_t>(character)) * 0x100'0000'01b3;
    return static_cast<std::uint32_t>(hash ^ hash >> 32);
}

}  // namespace systole::net
