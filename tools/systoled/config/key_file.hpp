#pragma once

#include <filesystem>
#include <vector>

#include "engine/net/keys.hpp"

// A key file holds one key of 64 hexadecimal digits, or two during a key rotation.
namespace systole {

/// Returns the first 1024 bytes of `path`. Throws std::invalid_argument if its mode allows group write or any
/// access by others, and std::system_error if it cannot be read.
std::string read_private_file(const std::filesystem::path& path);

/// Returns the one or two keys in `path`. Throws like read_private_file(), and std::invalid_argument if the
/// file is missing or malformed.
std::vector<net::cluster_key> read_key_file(const std::filesystem::path& path);

/// Writes a new random key to `path` with mode 0600. Throws if `path` exists or cannot be written.
void create_key_file(const std::filesystem::path& path);

/// The steps of a key rotation. Each must be applied on every node before the next begins.
enum class key_rotation_step {
    add,      ///< Appends a new key, which verifies but does not yet sign.
    promote,  ///< Swaps the two keys.
    retire,   ///< Removes the second key.
};

/// Applies `step` by replacing `path` atomically, preserving its owner and mode. Throws if the file has the
/// wrong number of keys for `step`, or on an I/O error.
void rotate_key_file(const std::filesystem::path& path, key_rotation_step step);

}  // namespace systole
