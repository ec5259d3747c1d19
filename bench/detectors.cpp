// Ingest time with each detector and with recording, and the speed of trace replay.
#include <csv.h>
#include <fmt/core.h>

#include <random>

#include "bench/memory_testbed.hpp"
#include "tools/systole/trace/file.hpp"
#include "tools/systole/trace/replay.hpp"

namespace systole::bench {
namespace {

std::vector<std::string> make_detector_benchmark_names() {
    std::vector<std::string> names;
    names.reserve(detect::all_detectors::names.size());
    for (const auto name : detect::all_detectors::names) names.push_back(fmt::format("detector_{}", name));
    return names;
}

benchmark_results measure_detectors() {
    const scoped_affinity affinity{scoped_affinity::role::engine};
    benchmark_results results;
    // The reference is `fixed`, which does the least work per heartbeat.
    memory_testbed fixed_testbed{{.detectors = {"fixed"}}};
    for (const auto name : detect::all_detectors::names) {
        memory_testbed testbed{{.detectors = {std::string{name}}}};
        const auto times = run_interleaved(
            {[&] { return testbed.measure_ingest(); }, [&] { return fixed_testbed.measure_ingest(); }}, 11,
            30ms);
        testbed.ensure_no_errors();
        results.push_back({fmt::format("detector_{}", name), times[0].get_median(), times[1].get_median(),
                           "ns",
                           fmt::format("ingest_10k with this detector, against fixed; slowest round {:.1f}",
                                       times[0].get_max())});
    }
    return results;
}

benchmark_results measure_recording() {
    const scoped_affinity affinity{scoped_affinity::role::engine};
    memory_testbed testbed{{}};
    shm::arrival_tap& tap = testbed.get_segment().shards[0].tap;
    const auto make_tapped_ingest = [&](std::uint64_t first_slot_mask, std::uint64_t remaining_slot_mask) {
        shm::arrival_tap::slot_mask slot_masks;
        slot_masks.fill(remaining_slot_mask);
        slot_masks[0] = first_slot_mask;
        return [&testbed, &tap, slot_masks] {
            tap.select_slots(slot_masks);
            return testbed.measure_ingest();
        };
    };
    const auto times = run_interleaved({make_tapped_ingest(0, 0), make_tapped_ingest(UINT64_MAX, 0),
                                        make_tapped_ingest(UINT64_MAX, UINT64_MAX)});
    testbed.ensure_no_errors();
    ensure(tap.arrivals.get_head() > 0, "the arrival tap recorded no heartbeat");
    return {
        {"record_some", times[1].get_median(), times[0].get_median(), "ns",
         "ingest_10k with 64 peers tapped, against none"},
        {"record_all", times[2].get_median(), times[0].get_median(), "ns", "with all tapped, against none"}};
}

std::size_t count_csv_fields(const std::string& path) {
    const trace::file input = trace::open_file(path, "r");
    csv_parser parser{};
    csv_init(&parser, 0);
    std::size_t field_count = 0;
    const auto count_field = [](void* /*field*/, std::size_t /*size*/, void* total) {
        ++*static_cast<std::size_t*>(total);
    };
    std::array<char, 65'536> block;
    while (const std::size_t size = std::fread(block.data(), 1, block.size(), input.get())) {
        csv_parse(&parser, block.data(), size, count_field, nullptr, &field_count);
    }
    csv_free(&parser);
    return field_count;
}

benchmark_results measure_replay() {
    constexpr std::size_t heartbeat_count = 5'800'000;  // a week at 100 ms
    const trace::file trace_file = trace::open_temporary_file();
    std::mt19937 random{1};
    fmt::print(trace_file.get(), "seq,send_ns,arrival_ns\n");
    for (std::size_t sequence = 0; sequence < heartbeat_count; ++sequence) {
        const std::size_t send_time_ns = sequence * 100'000'000;
        fmt::print(trace_file.get(), "{},{},{}\n", sequence, send_time_ns,
                   send_time_ns + random() % 20'000'000);
    }
    os::check_syscall(std::fflush(trace_file.get()), "cannot write a temporary file");
    const std::string path = fmt::format("/proc/self/fd/{}", fileno(trace_file.get()));

    const auto replay_trace = [&] {
        ensure(trace::replay_trace({{path}, 100ms, {"default"}}).summary.heartbeat_count == heartbeat_count,
               "replay_trace() returned the wrong heartbeat count");
    };
    const auto parse_csv = [&] {
        ensure(count_csv_fields(path) == 3 * (heartbeat_count + 1), "libcsv returned the wrong field count");
    };
    const auto times = run_interleaved({[&] { return time_batch(heartbeat_count, replay_trace); },
                                        [&] { return time_batch(heartbeat_count, parse_csv); }},
                                       5);
    return {{"replay", times[0].get_median(), times[1].get_median(), "ns",
             fmt::format("per heartbeat, against parsing with libcsv; target 2; slowest round {:.0f}",
                         times[0].get_max())}};
}

const registration detector_registration{make_detector_benchmark_names(), measure_detectors};
const registration recording_registration{{"record_some", "record_all"}, measure_recording};
const registration replay_registration{{"replay"}, measure_replay};

}  // namespace
}  // namespace systole::bench
