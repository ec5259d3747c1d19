// Heartbeat rate, minimum interval and memory use of systoled, with `systole swarm` as the load over memif.
#include <fmt/core.h>

#include <fstream>
#include <thread>

#include "bench/comparison.hpp"
#include "client/attachment.hpp"
#include "tools/systole/demo/memif_testbed.hpp"

namespace systole::bench {
namespace {

std::vector<std::string> make_testpmd_command(scoped_affinity::role role, std::string_view mode,
                                              const std::string& device) {
    return {"stdbuf",
            "-oL",
            "dpdk-testpmd",
            fmt::format("--lcores=0@{0},1@{0}", scoped_affinity::get_core(role)),
            "--no-huge",
            "--no-shconf",
            "-m",
            "256",
            "--no-pci",
            "--no-telemetry",
            "--vdev",
            device,
            "--",
            "--total-num-mbufs=16383",
            "--burst=64",
            "--txpkts=82",
            "--stats-period=1",
            fmt::format("--forward-mode={}", mode)};
}

/// Returns the rate from a txonly to an rxonly testpmd, in millions of heartbeat-sized frames per second.
double measure_testpmd_rate() {
    node_launcher launcher{get_tools_directory()};
    const std::filesystem::path& directory = launcher.get_directory();
    launcher.start_process(make_testpmd_command(scoped_affinity::role::load, "txonly",
                                                memif_testbed::format_device_arguments("server", directory)));
    for (const instant deadline = monotonic_now() + 10s; !exists(directory / "memif");
         std::this_thread::sleep_for(10ms)) {
        ensure(monotonic_now() < deadline, "dpdk-testpmd did not create its memif socket within 10 s");
    }
    const child_process& receiver = launcher.start_process(
        make_testpmd_command(scoped_affinity::role::engine, "rxonly",
                             memif_testbed::format_device_arguments("client", directory)));
    sample_set rates;
    for (const instant deadline = monotonic_now() + 20s; rates.size() < 5;) {
        const auto line = receiver.read_line(10s);
        ensure(line && monotonic_now() < deadline,
               "dpdk-testpmd did not report 5 nonzero RX rates within 20 s");
        const auto label_offset = line->find("Rx-pps:");
        if (const double rate =
                label_offset == std::string::npos ? 0 : std::stod(line->substr(label_offset + 7));
            rate > 0)
            rates.add(rate / 1e6);
    }
    return rates.get_median();
}

struct memif_trial {
    double rate;  ///< millions of heartbeats per second
    bool has_no_suspicion;
    duration max_stall;  ///< the engine's longest stall
};

memif_trial run_trial(std::size_t peer_count, duration interval, duration trial_duration) {
    const memif_testbed testbed{{get_tools_directory(), peer_count, interval}};
    const bool is_all_alive = testbed.wait_until_all_alive(3s);
    const client::attachment attachment{testbed.get_node_name()};
    const shm::shard_block& shard = attachment.get_segment().shards[0];
    std::uint64_t cursor = shard.transitions.get_head();
    const std::uint64_t initial_heartbeat_count = shard.counters.heartbeat_count.get();
    const instant start_time = monotonic_now();
    bool has_no_suspicion = is_all_alive;
    for (shm::transition transition{};
         monotonic_now() < start_time + trial_duration && (has_no_suspicion || trial_duration <= 1s);
         std::this_thread::sleep_for(50ms)) {
        for (shm::ring_result result{};
             (result = shard.transitions.read(cursor, transition)) != shm::ring_result::empty;) {
            has_no_suspicion &= result == shm::ring_result::entry && transition.to != peer_state::suspect;
        }
    }
    return {static_cast<double>(shard.counters.heartbeat_count.get() - initial_heartbeat_count) * 1e3 /
                to_real(monotonic_now() - start_time),
            has_no_suspicion, shard.counters.max_stall_duration.get()};
}

// Raises the offered rate until the engine saturates, then lengthens the interval in steps of 10% until a
// trial has no suspicion.
benchmark_results measure_memif_rate() {
    constexpr std::size_t peer_count = 100'000;
    const double testpmd_rate_before = measure_testpmd_rate();
    double max_rate = 0;
    for (double offered_rate = 0; max_rate >= 0.9 * offered_rate;) {
        offered_rate = std::max(25.0, 1.5 * offered_rate);
        max_rate = run_trial(peer_count, from_real(peer_count * 1e3 / offered_rate), 1s).rate;
    }
    ensure(max_rate > 0.1, fmt::format("the saturated rate is only {:.3f} million heartbeats/s", max_rate));
    duration interval = from_real(peer_count * 1e3 / max_rate);
    for (int attempt = 1; attempt <= 12; ++attempt, interval += interval / 10) {
        if (const memif_trial trial = run_trial(peer_count, interval, 3s); trial.has_no_suspicion) {
            // The hypervisor may migrate the vCPUs during the trials, which changes testpmd's rate threefold.
            const double testpmd_rate_after = measure_testpmd_rate();
            return {{"memif_rate", trial.rate, std::max(testpmd_rate_before, testpmd_rate_after), "M/s",
                     fmt::format("against testpmd's better of {:.1f} and {:.1f}; target 0.5; interval {:.1f} "
                                 "ms, attempt {}, ceiling {:.1f}",
                                 testpmd_rate_before, testpmd_rate_after, to_real(interval) / 1e6, attempt,
                                 max_rate)}};
        }
    }
    throw std::runtime_error{"every trial had a false suspicion"};
}

// The engine discounts its own stalls but cannot observe the sender's, which are equally long on one machine.
benchmark_results measure_min_interval() {
    for (const duration interval :
         {50us, 100us, 200us, 500us, 1'000us, 2'000us, 5'000us, 10'000us, 20'000us, 50'000us}) {
        if (const memif_trial trial = run_trial(100, interval, 1min); trial.has_no_suspicion) {
            return {{"shortest_interval", to_real(interval) / 1e3, to_real(trial.max_stall) / 1e3, "us",
                     "at which 100 peers ran a minute with no suspicion, against the engine's longest stall "
                     "in it"}};
        }
    }
    throw std::runtime_error{"every trial had a false suspicion"};
}

double measure_resident_bytes(std::size_t peer_count, duration& startup_duration) {
    const instant start_time = monotonic_now();
    const memif_testbed testbed{{get_tools_directory(), peer_count, 1s}};
    if (!testbed.wait_until_all_alive(30s))
        testbed.throw_with_log("not all swarm peers were alive within 30 s");
    startup_duration = monotonic_now() - start_time;
    std::ifstream status_file{fmt::format("/proc/{}/status", testbed.get_engine_pid())};
    double total_bytes = 0;
    for (std::string field; status_file >> field;) {
        if (double kibibytes = 0; (field == "VmRSS:" || field == "HugetlbPages:") && status_file >> kibibytes)
            total_bytes += kibibytes * 1024;
    }
    return total_bytes;
}

benchmark_results measure_memory() {
    duration startup_duration{};
    const double small_fleet_bytes = measure_resident_bytes(100'000, startup_duration);
    const double large_fleet_bytes = measure_resident_bytes(1'000'000, startup_duration);
    return {{"memory", (large_fleet_bytes - small_fleet_bytes) / 900'000, 384, "B/peer",
             fmt::format(
                 "against the budget; 1,000,000 peers use {:.0f} MB in total and were alive after {:.1f} s",
                 large_fleet_bytes / 1e6, to_real(startup_duration) / 1e9)}};
}

const registration memif_rate_registration{{"memif_rate"}, measure_memif_rate};
const registration min_interval_registration{{"shortest_interval"}, measure_min_interval};
const registration memory_registration{{"memory"}, measure_memory};

}  // namespace
}  // namespace systole::bench
