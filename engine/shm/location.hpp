#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

// Paths of a node's runtime files. Unlike abstract socket addresses, paths are the same in every network
// namespace.
namespace systole::shm {

inline constexpr std::string_view segment_prefix = "systole.";

inline std::filesystem::path get_directory() {
    const char* const configured_directory = secure_getenv("SYSTOLE_DIR");
    return configured_directory != nullptr && *configured_directory != '\0' ? configured_directory
                                                                            : "/dev/shm";
}

inline std::filesystem::path get_segment_path(std::string_view node_name) {
    return get_directory() / std::string{segment_prefix}.append(node_name);
}

/// Returns the path of a file other than the segment, such as the lock or a socket.
inline std::filesystem::path get_auxiliary_path(std::string_view node_name, std::string_view kind) {
    return get_directory() / ("systole-" + std::string{kind} + '.').append(node_name);
}

}  // namespace systole::shm
