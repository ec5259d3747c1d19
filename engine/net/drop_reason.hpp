#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace systole::net {

/// Why a packet was dropped. The values index counters in shared memory, so append new ones at the end.
enum class drop_reason : std::uint8_t {
    none,
    bad_frame,
    bad_checksum,
    not_for_us,
    malformed,
    unknown_version,
    unknown_stream,
    bad_mac,
    replayed,
    held_back,
    unknown_name,
    no_room,
    bad_ttl,
    not_admitted,
};

inline constexpr auto drop_reason_names = std::to_array<std::string_view>(
    {"none", "bad_frame", "bad_checksum", "not_for_us", "malformed", "unknown_version", "unknown_stream",
     "bad_mac", "replayed", "held_back", "unknown_name", "no_room", "bad_ttl", "not_admitted"});

static_assert(drop_reason_names.size() == static_cast<std::size_t>(drop_reason::not_admitted) + 1);

}  // namespace systole::net
