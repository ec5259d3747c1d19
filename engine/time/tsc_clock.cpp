#include "engine/time/tsc_clock.hpp"

#include <fstream>
#include <string>
#include <thread>

namespace systole {
namespace {

// The kernel selects the TSC only while it is stable and synchronised across cores.
bool is_kernel_clocksource_tsc() {
    std::string source;
    std::ifstream{"/sys/devices/system/clocksource/clocksource0/current_clocksource"} >> source;
    return source == "tsc";
}

}  // namespace

tsc_clock::tsc_clock() : is_using_tsc_{is_kernel_clocksource_tsc()}, map_{calibrate()} {}

// An interrupt between the reads would skew the pair, so keep the attempt that took the fewest ticks.
tick_sample tsc_clock::take_sample() noexcept {
    tick_sample best_sample{};
    std::uint64_t best_width = ~0ULL;
    for (int attempt = 0; attempt < 3; ++attempt) {
        const std::uint64_t start_ticks = read_ticks();
        const instant time = monotonic_now();
        const std::uint64_t width = read_ticks() - start_ticks;
        if (width > best_width) continue;
        best_sample = {start_ticks + width / 2, time};
        best_width = width;
    }
    return best_sample;
}

tick_map tsc_clock::calibrate() {
    const tick_sample first = take_sample();
    std::this_thread::sleep_for(2ms);
    return {first, take_sample()};
}

}  // namespace systole
