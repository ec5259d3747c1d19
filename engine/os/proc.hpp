#pragma once

#include <fcntl.h>

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <optional>
#include <sstream>

#include "engine/os/descriptor.hpp"

namespace systole::os {

/// Returns the first 1024 bytes of the /proc file at `path`, or an empty string if it cannot be read.
inline std::string read_from_proc(const std::string& path) {
    const descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    std::string text(1024, '\0');
    text.resize(static_cast<std::size_t>(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0)));
    return text;
}

/// Field numbers of /proc/PID/stat, as in proc(5).
inline constexpr int stat_parent_pid = 4;
inline constexpr int stat_start_time = 22;

/// Returns a numeric field of /proc/PID/stat, or nullopt if it cannot be read.
inline std::optional<std::uint64_t> read_stat_field(pid_t pid, int field_number) {
    assert(field_number >= stat_parent_pid);
    // Field 2 is the command name, which may contain spaces and parentheses.
    const std::string text = read_from_proc("/proc/" + std::to_string(pid) + "/stat");
    std::istringstream fields{text.substr(text.rfind(')') + 1)};
    std::string skipped_field;
    for (int field = 3; field < field_number; ++field) fields >> skipped_field;
    std::uint64_t value = 0;
    return fields >> value ? std::optional{value} : std::nullopt;
}

}  // namespace systole::os
