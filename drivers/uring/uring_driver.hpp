#pragma once

#include "drivers/driver_table.hpp"

namespace systole::drivers {

/// Opens UDP sockets on `settings.listen` and returns one steered queue for each shard. A queue receives with
/// multishot recvmsg into provided buffers, and sends a burst with one system call. Requires Linux 6.1.
/// Throws std::runtime_error with the cause and the fix.
queue_set open_uring(const driver_settings& settings);

}  // namespace systole::drivers
