#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cassert>

#include "tools/systole/demo/node_launcher.hpp"

namespace systole::bench {

/// Returns default settings with a name and a loopback address that are derived from `node_number` and the
/// process ID, so that concurrent benchmark processes do not collide.
inline launch_settings make_loopback_settings(std::size_t node_number) {
    assert(node_number < 255);  // it is the last byte of the address
    return {.name = fmt::format("bench-{}-{}", getpid(), node_number),
            .listen_address =
                fmt::format("127.{}.{}.{}:7380", 1 + getpid() / 256 % 250, getpid() % 256, node_number)};
}

}  // namespace systole::bench
