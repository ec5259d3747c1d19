// Uses the detector and the pacer on a program's own messages, without a daemon. A primary sends work to its
// backup, becomes idle and then crashes. The clock is simulated, so the program finishes immediately.
//
//     c++ -std=c++20 embedded.cpp && ./a.out
#include <systole/detect/detector.hpp>
#include <systole/detect/pacer.hpp>

#include <iostream>

using namespace systole;

int main() {
    instant now{};
    detect::pacer primary{{.idle = 500ms, .busy = 100ms}, now};

    const detect::spec detector_spec{"ewma:min_sample=50ms", 500ms};
    detect::detector backup{detector_spec, {}};  // ewma needs no sample window
    detect::forecast forecast = backup.restart();
    instant last_rx_time = now;
    const auto is_suspect = [&] { return now - last_rx_time > forecast.suspect_after; };

    // Advances the clock in ticks of 10 ms, for 20 s or until the backup suspects the primary.
    const auto run_phase = [&](const char* phase_name, bool has_work, bool is_running) {
        for (const instant end_time = now + 20s; now < end_time && !is_suspect(); now += 10ms) {
            // The backup treats work messages and heartbeats alike. Both carry the promised interval.
            if (!is_running || !((has_work && primary.on_work(now)) || primary.on_tick(now))) continue;
            const duration promise = primary.promise() + 10ms;  // plus one tick
            forecast = backup.observe({.gap = now - last_rx_time, .steps = 1, .promise = promise})
                           .respecting(promise);
            last_rx_time = now;
        }
        std::cout << phase_name << ": " << (is_suspect() ? "suspect" : "trusted") << ", with a timeout of "
                  << forecast.suspect_after / 1ms << " ms\n";
    };
    run_phase("busy", true, true);
    run_phase("idle", false, true);
    run_phase("crashed", false, false);
}
