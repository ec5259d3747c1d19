#pragma once

#include "drivers/dpdk/settings.hpp"

namespace systole::drivers {

/// Probes `settings.device` and returns its port ID. The first call initialises DPDK's EAL for the rest of
/// the process, with memory for `shard_count` shards. Not thread-safe. Throws std::runtime_error.
std::uint16_t probe_device(const dpdk_settings& settings, std::size_t shard_count);

/// Throws std::runtime_error "DPDK cannot ACTION: CAUSE" if `result` is a negative errno value.
void check_dpdk(int result, std::string_view action);

}  // namespace systole::drivers
