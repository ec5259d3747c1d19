#pragma once

#include <thread>

#include "engine/time/time.hpp"

namespace systole {

/// Blocks until `is_done()` returns true, which must depend only on shards processing their commands. A shard
/// may be asleep, so `wake_shards()` is called between attempts, and once at the end for what was submitted.
void wait_for_shards(const auto& wake_shards, const auto& is_done) {
    for (; !is_done(); std::this_thread::sleep_for(50us)) wake_shards();
    wake_shards();
}

}  // namespace systole
