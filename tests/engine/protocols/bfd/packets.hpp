#pragma once

#include <gtest/gtest.h>
#include <sodium/utils.h>

#include "engine/protocols/bfd/session.hpp"

// Tests are named for the sections of RFC 5880 that they check, unless they name another RFC.
namespace systole::test {

using packet_bytes = std::vector<std::uint8_t>;
using net::drop_reason;

inline packet_bytes from_hex(std::string_view digits) {
    packet_bytes out(digits.size());
    std::size_t size = 0;
    sodium_hex2bin(out.data(), out.size(), digits.data(), digits.size(), " ", &size, nullptr);
    out.resize(size);
    return out;
}

constexpr bfd::microseconds to_microseconds(duration span) {
    return std::chrono::duration_cast<bfd::microseconds>(span);
}

inline constexpr std::array auth_types{bfd::auth_type::simple, bfd::auth_type::keyed_md5,
                                       bfd::auth_type::meticulous_md5, bfd::auth_type::keyed_sha1,
                                       bfd::auth_type::meticulous_sha1};

inline bfd::auth_key make_key(std::uint8_t id, std::string_view secret) {
    return {id, {secret.begin(), secret.end()}};
}

/// Returns a packet from a neighbour with discriminator 77, 10 ms intervals and Detect Mult 3.
inline bfd::control_packet make_packet(bfd::state state, std::uint32_t your_discriminator) {
    return {{77, to_microseconds(10ms), to_microseconds(10ms), state, bfd::diagnostic::none, 3},
            your_discriminator};
}

inline packet_bytes encode_packet(const bfd::control_packet& packet,
                                  const bfd::authentication* auth = nullptr, std::uint32_t sequence = 0) {
    packet_bytes out(net::max_payload_size);
    encode(packet, out.data());
    out.resize(auth != nullptr ? auth->sign(packet, sequence, out.data()) : bfd::control_packet::size);
    return out;
}

inline bfd::control_packet decode_packet(net::bytes encoded) {
    bfd::control_packet packet;
    EXPECT_EQ(decode(encoded, packet), drop_reason::none);
    return packet;
}

}  // namespace systole::test
