#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "engine/os/descriptor.hpp"

namespace systole::trace {

struct file_closer {
    void operator()(std::FILE* stream) const noexcept { std::fclose(stream); }
};
using file = std::unique_ptr<std::FILE, file_closer>;

/// Opens `path` with an fopen `mode`. Throws std::system_error.
inline file open_file(const std::string& path, const char* mode) {
    file stream{std::fopen(path.c_str(), mode)};
    if (!stream) os::throw_system_error("cannot open " + path);
    return stream;
}

/// Opens an unnamed file that is deleted when closed. Throws std::system_error.
inline file open_temporary_file() {
    file stream{std::tmpfile()};
    if (!stream) os::throw_system_error("cannot create a temporary file");
    return stream;
}

/// Writes `bytes` and flushes `stream`. Throws std::system_error, with `name` in its message.
inline void write_and_flush(std::FILE* stream, std::string_view bytes, const std::string& name) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), stream) != bytes.size() || std::fflush(stream) != 0) {
        os::throw_system_error("cannot write " + name);
    }
}

}  // namespace systole::trace
