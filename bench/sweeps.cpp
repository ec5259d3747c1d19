// Ingest time under other workloads than ingest_10k, which is the reference for each.
#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <systole/systole.hpp>

#include <deque>

#include "bench/forked_process.hpp"
#include "bench/memory_testbed.hpp"

namespace systole::bench {
namespace {

struct sweep_point {
    std::string name;
    memory_testbed::settings load;
    int reader_count = 0;
};

/// Limits a burst to an eighth of the peers: the shard would count a longer gap between polls as a stall.
memory_testbed::settings make_load(std::size_t peer_count, duration interval) {
    return {.peer_count = peer_count,
            .interval = interval,
            .max_recording_duration =
                std::min<duration>(100ms, std::max<duration>(interval, interval * 100'000 / peer_count)),
            .max_burst_size = std::clamp<std::size_t>(peer_count / 8, 1, net::max_burst_size)};
}

std::vector<sweep_point> make_sweep_points() {
    std::vector<sweep_point> points;
    for (std::size_t peer_count = 10; peer_count <= 1'000'000; peer_count *= 10) {
        points.push_back({fmt::format("bursts_{}", peer_count), make_load(peer_count, 100ms)});
        points.push_back({fmt::format("singles_{}", peer_count), make_load(peer_count, 100ms)});
        points.back().load.max_burst_size = 1;
    }
    points.push_back({"interval_50us", make_load(500, 50us)});
    points.push_back({"interval_1ms", make_load(10'000, 1ms)});
    points.push_back({"interval_1s", make_load(10'000, 1s)});
    points.push_back({"interval_10s", make_load(10'000, 10s)});
    const auto& detectors = detect::all_detectors::names;
    points.push_back({"mixed_detectors", {.detectors = {detectors.begin(), detectors.end()}}});
    points.push_back({"mixed_protocols", {.peer_count = 5000, .interval = 100ms, .bfd_peer_count = 5000}});
    points.push_back({"readers_64", {}, 64});
    return points;
}

/// Reads all records in an endless loop, which contends with the engine for their cache lines.
void run_reader_loop(const std::string& node_name) {
    const reader table_reader{node_name};
    std::vector<systole_peer> peers = table_reader.peers();
    for (events event_stream = table_reader.follow();; event_stream.next(0ns)) {
        for (systole_peer& peer : peers) benchmark::DoNotOptimize(table_reader.read(peer));
    }
}

benchmark_result measure_point(const sweep_point& point) {
    const scoped_affinity affinity{scoped_affinity::role::engine};
    memory_testbed reference_testbed{{}};
    memory_testbed testbed{point.load};
    std::deque<forked_process> readers;
    for (int remaining_count = point.reader_count; remaining_count > 0; --remaining_count)
        readers.emplace_back([&] { run_reader_loop(testbed.get_name()); });
    const auto times = run_interleaved(
        {[&] { return testbed.measure_ingest(); }, [&] { return reference_testbed.measure_ingest(); }}, 11,
        10ms);
    testbed.ensure_no_errors();
    return {point.name, times[0].get_median(), times[1].get_median(), "ns",
            fmt::format("against ingest_10k; slowest round {:.1f}", times[0].get_max())};
}

const std::deque<registration> sweep_registrations = [] {
    std::deque<registration> registrations;
    for (const sweep_point& point : make_sweep_points())
        registrations.emplace_back(std::vector{point.name},
                                   [point] { return benchmark_results{measure_point(point)}; });
    return registrations;
}();

}  // namespace
}  // namespace systole::bench
