#pragma once

#include <stdexcept>

#include "engine/group/state.hpp"

namespace systole::group {

struct decode_error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Serialises the fields of `value` in order: an integer as 8 bytes, little-endian; a boolean as 1 byte; a
/// name list as its length and its bytes; an optional as a boolean and the value. The result has no version
/// or checksum: the connection and the journal add those.
std::string encode(const message& value);
std::string encode(const state_record& value);

/// The inverses of `encode`. `bytes` is untrusted; they throw `decode_error` if it is malformed.
message decode_message(std::string_view bytes);
state_record decode_state_record(std::string_view bytes);

/// Returns BLAKE2b of `bytes`, truncated to 64 bits. It is unkeyed, so it detects corruption but not forgery.
std::uint64_t compute_checksum(std::string_view bytes) noexcept;

void append_integer(std::string& bytes, std::uint64_t value);

/// These remove their result from the front of `bytes`. They throw `decode_error` if `bytes` is too short.
std::string_view consume_bytes(std::string_view& bytes, std::uint64_t count);
std::uint64_t consume_integer(std::string_view& bytes);

}  // namespace systole::group
