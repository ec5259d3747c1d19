#pragma once

#include <cstdio>

#include "engine/os/descriptor.hpp"

namespace systole {

/// Flushes standard output. Throws std::system_error if this or any earlier write failed.
inline void flush_output() {
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
        os::throw_system_error("cannot write to standard output");
}

}  // namespace systole
