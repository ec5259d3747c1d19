#pragma once

#include <cassert>
#include <vector>

#include "engine/protocols/bfd/codec.hpp"

// The authentication section of a BFD packet: RFC 5880 sections 4.2 to 4.4 and 6.7.
namespace systole::bfd {

enum class auth_type : std::uint8_t { none, simple, keyed_md5, meticulous_md5, keyed_sha1, meticulous_sha1 };

inline constexpr auto auth_type_names = std::to_array<std::string_view>(
    {"none", "simple", "keyed-md5", "meticulous-md5", "keyed-sha1", "meticulous-sha1"});

constexpr bool has_sequence(auth_type type) noexcept { return type > auth_type::simple; }

constexpr bool is_meticulous(auth_type type) noexcept {
    return type == auth_type::meticulous_md5 || type == auth_type::meticulous_sha1;
}

/// For the MD5 and SHA-1 types, this is also the size of the digest.
constexpr std::size_t get_max_secret_size(auth_type type) noexcept {
    return type >= auth_type::keyed_sha1 ? 20 : 16;
}

struct auth_key {
    std::uint8_t id;
    std::vector<std::uint8_t> secret;  ///< 1 to get_max_secret_size() bytes

    bool operator==(const auth_key&) const = default;
};

/// Requires a type other than `none` and at least one key. The first key signs; all keys verify.
struct authentication {
    auth_type type;
    std::vector<auth_key> keys;

    /// Writes `packet` and its authentication section to `out` (`max_packet_size` bytes). Returns the length.
    std::uint8_t sign(control_packet packet, std::uint32_t sequence, std::uint8_t* out) const noexcept;

    /// Checks the type, key ID, length and password or digest of `message`, which has passed decode() and is
    /// truncated to its Length field. The caller checks the sequence number.
    [[nodiscard]] bool verify(net::bytes message) const noexcept;
};

/// Requires a verified `message` whose type satisfies has_sequence().
inline std::uint32_t read_sequence_number(net::bytes message) noexcept {
    assert(message.size() >= control_packet::size + 8);
    return net::load_be32(&message[control_packet::size + 4]);
}

}  // namespace systole::bfd
