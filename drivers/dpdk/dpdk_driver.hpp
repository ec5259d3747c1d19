#pragma once

#include "drivers/dpdk/settings.hpp"

namespace systole::drivers {

/// Starts the DPDK port named by `settings.options`, a `dpdk_settings`, and returns a driver for each of its
/// queue pairs. The calling thread, and threads that it starts later, then prefer memory on the port's NUMA
/// node. Throws std::runtime_error with the cause and the fix.
queue_set open_dpdk(const driver_settings& settings);

}  // namespace systole::drivers
