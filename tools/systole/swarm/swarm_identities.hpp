#pragma once

#include <charconv>

#include "engine/protocols/native/sender.hpp"

namespace systole {

/// Parses a decimal number below `peer_count`. Leading zeros are rejected, so that each peer has one name.
inline std::optional<std::uint32_t> parse_peer_number(std::string_view text,
                                                      std::size_t peer_count) noexcept {
    std::uint32_t number = 0;
    const auto [parse_end, error] = std::from_chars(text.begin(), text.end(), number);
    const bool is_valid = error == std::errc{} && parse_end == text.end() && number < peer_count &&
                          (text.size() == 1 || text[0] != '0');
    return is_valid ? std::optional{number} : std::nullopt;
}

inline std::string format_swarm_peer_name(std::string_view swarm_name, std::size_t number) {
    return std::string{swarm_name} + '-' + std::to_string(number);
}

/// Returns the identities `name`-0, `name`-1 and so on. A lookup parses the number, so no names are stored.
inline identity_table make_swarm_identity_table(const std::string& name, std::size_t peer_count,
                                                std::size_t monitor_count) {
    return {peer_count, peer_count * monitor_count,
            [prefix = name + '-', peer_count](std::string_view requested_name) -> std::optional<identity_id> {
                const auto number = requested_name.starts_with(prefix)
                                        ? parse_peer_number(requested_name.substr(prefix.size()), peer_count)
                                        : std::nullopt;
                return number ? std::optional{identity_id{*number}} : std::nullopt;
            }};
}

}  // namespace systole
