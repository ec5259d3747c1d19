#pragma once

#include "engine/time/time.hpp"

namespace systole {

struct demo_options {
    std::size_t peer_count = 10'000;
    duration interval = 10ms;
};

/// Starts a `memif_testbed`, kills 20 of its peers and prints the detection times. Returns whether every
/// crash was detected. Throws std::runtime_error if the testbed fails or a signal arrives. Call it on the
/// main thread.
bool run_demo(const demo_options& options, bool is_json_output);

}  // namespace systole
