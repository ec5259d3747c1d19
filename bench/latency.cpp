// Latency from the engine to a reader in another process, and the cost of reading a state.
#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <systole/systole.hpp>

#include <random>
#include <thread>

#include "bench/forked_process.hpp"
#include "bench/memory_testbed.hpp"

namespace systole::bench {
namespace {

/// Request and reply cache lines. There are many of each, because on a large processor the latency between
/// two cores depends on the address.
struct echo_lines {
    struct alignas(128) cache_line {
        std::atomic<std::uint64_t> value;
    };
    static constexpr std::size_t line_count = 64;

    std::array<cache_line, line_count> request_lines;
    std::array<cache_line, line_count> reply_lines;
    std::atomic<bool> is_ready;

    // Relaxed ordering is sufficient, because the values publish no other data.
    static void store_sequence(std::array<cache_line, line_count>& lines, std::uint64_t sequence) {
        lines[sequence % line_count].value.store(sequence, std::memory_order_relaxed);
    }
    static void wait_for_sequence(const std::array<cache_line, line_count>& lines, std::uint64_t sequence) {
        while (lines[sequence % line_count].value.load(std::memory_order_relaxed) != sequence) {
        }
    }
};

/// Returns round-trip times in nanoseconds. `send` starts a round trip. A forked process waits for it in the
/// function that `make_receiver` returns, and replies through a cache line. Each sample is the mean of 64
/// round trips, because reading the clock costs about as much as one.
sample_set measure_round_trips(const auto& send, const auto& make_receiver) {
    const auto lines = make_shared_across_fork<echo_lines>();
    const forked_process echo_process{[&] {
        auto receive = make_receiver(*lines);
        lines->is_ready = true;
        for (std::uint64_t sequence = 1;; ++sequence) {
            receive(sequence);
            echo_lines::store_sequence(lines->reply_lines, sequence);
        }
    }};
    for (const instant deadline = monotonic_now() + 10s; !lines->is_ready;)
        ensure(monotonic_now() < deadline, "the reader process was not ready within 10 s");
    sample_set round_trip_times;
    for (std::uint64_t sequence = 1; round_trip_times.size() < 5000;) {
        const batch_timing batch = time_batch(64, [&] {
            for (int remaining_count = 64; remaining_count > 0; --remaining_count, ++sequence) {
                send(*lines, sequence);
                echo_lines::wait_for_sequence(lines->reply_lines, sequence);
            }
        });
        round_trip_times.add(to_real(batch.elapsed) / 64);
    }
    return round_trip_times;
}

double measure_cache_line_transfer() {
    const auto send = [](echo_lines& lines, std::uint64_t sequence) {
        echo_lines::store_sequence(lines.request_lines, sequence);
    };
    return measure_round_trips(send,
                               [](echo_lines& lines) {
                                   return [&lines](std::uint64_t sequence) {
                                       echo_lines::wait_for_sequence(lines.request_lines, sequence);
                                   };
                               })
               .get_median() /
           2;
}

benchmark_results measure_publish() {
    const scoped_affinity affinity{scoped_affinity::role::engine};
    const memory_testbed testbed{{}};
    shm::shard_block& block = testbed.get_segment().shards[0];
    block.progress.lease_deadline.set(monotonic_now() + 1h);
    block.progress.last_healthy_time.set(monotonic_now() + 1h);
    std::minstd_rand random;
    const auto send = [&](echo_lines& /*lines*/, std::uint64_t sequence) {
        const shm::slot_id slot{static_cast<std::uint32_t>(random() % 10'000)};
        block.transitions.push({{},
                                slot,
                                1,
                                static_cast<std::uint32_t>(sequence + 1),
                                peer_state::alive,
                                state_reason::restarted});
    };
    const sample_set round_trip_times = measure_round_trips(send, [&](echo_lines& /*lines*/) {
        return [event_stream = reader{testbed.get_name()}.follow()](std::uint64_t /*sequence*/) mutable {
            for (;;) {
                if (const auto event = event_stream.next(0ns);
                    event && event->reason == SYSTOLE_REASON_RESTARTED)
                    return;
            }
        };
    });
    const double transfer_time = measure_cache_line_transfer();
    return {{"publish", round_trip_times.get_median() - transfer_time, transfer_time, "ns",
             fmt::format("against one cache line; target 3; slowest batch of 64 averaged {:.0f}",
                         round_trip_times.get_max() - transfer_time)}};
}

/// Returns settings whose simulated clock starts far enough ahead of the real clock to record the frames
/// first.
memory_testbed::settings make_real_time_settings(duration recording_duration) {
    return {.max_recording_duration = recording_duration,
            .start_time = monotonic_now() + 1s + recording_duration / 2};
}

void play_at(memory_testbed& testbed, instant start_time) {
    ensure(monotonic_now() < start_time, "record_frames() finished after the playback start time");
    std::this_thread::sleep_until(start_time);
    testbed.play_frames();
}

benchmark_results measure_verdict() {
    constexpr std::size_t crash_count = 2000;
    struct shared_results {
        std::array<double, crash_count> detection_delays;
        std::atomic<std::size_t> count;
    };
    const scoped_affinity affinity{scoped_affinity::role::engine};
    memory_testbed testbed{make_real_time_settings(2300ms)};
    const instant start_time = testbed.now();
    testbed.get_swarm_port().should_drop = [&](const net::tx_datagram& datagram, instant now) {
        return datagram.session_index % 5 == 0 && now > start_time + 200ms + datagram.session_index / 5 * 1ms;
    };
    testbed.record_frames(2300ms);

    const auto results = make_shared_across_fork<shared_results>();
    const forked_process spinning_reader{[&] {
        tsc_clock clock;
        for (events event_stream = reader{testbed.get_name()}.follow(); results->count < crash_count;) {
            const auto event = event_stream.next(0ns);
            if (!event || event->to != SYSTOLE_SUSPECT) continue;
            const instant detection_time = clock.now();
            const shm::peer_record& record = testbed.get_segment().records[event->peer.slot];
            results->detection_delays[results->count] = to_real(detection_time - record.last_rx_time.get() -
                                                                shm::to_duration(record.suspect_after.get()));
            ++results->count;
        }
        pause();
    }};
    play_at(testbed, start_time);
    ensure(results->count == crash_count,
           fmt::format("{} verdicts for {} crashes", results->count.load(), crash_count));

    sample_set detection_delays;
    for (const double delay : results->detection_delays) detection_delays.add(delay);
    return {{"verdict", detection_delays.get_median(), measure_cache_line_transfer(), "ns",
             fmt::format("against one cache line; target 10; p99 {:.0f}, maximum {:.0f}",
                         detection_delays.get_quantile(0.99), detection_delays.get_max())}};
}

// The engine runs on the other core and writes the record concurrently, as in production.
benchmark_results measure_read() {
    memory_testbed testbed{make_real_time_settings(4s)};
    const instant start_time = testbed.now();
    testbed.record_frames(4s);
    const forked_process engine_process{[&] { play_at(testbed, start_time); }};
    const scoped_affinity affinity{scoped_affinity::role::engine};
    std::this_thread::sleep_until(start_time + 100ms);

    const reader table_reader{testbed.get_name()};
    systole_peer peer = table_reader.find("p-7");
    const auto times =
        run_interleaved({make_call_benchmark([] { benchmark::DoNotOptimize(monotonic_now()); }),
                         make_call_benchmark([&] { benchmark::DoNotOptimize(table_reader.state(peer)); })},
                        21, 20ms);
    ensure(table_reader.engine() == SYSTOLE_ENGINE_RUNNING,
           "the engine's playback ended before the measurement finished");
    return {{"read", times[1].get_median(), times[0].get_median(), "ns",
             fmt::format("against clock_gettime; target 2; slowest round {:.1f}", times[1].get_max())}};
}

const registration publish_registration{{"publish"}, measure_publish};
const registration verdict_registration{{"verdict"}, measure_verdict};
const registration read_registration{{"read"}, measure_read};

}  // namespace
}  // namespace systole::bench
