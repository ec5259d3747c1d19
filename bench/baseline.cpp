// Compares systoled with a conventional detector (tick_monitor) under the same load from `systole swarm`.
#include <fmt/core.h>

#include <thread>

#include "bench/loopback_node.hpp"
#include "bench/tick_monitor.hpp"
#include "client/attachment.hpp"
#include "tools/systole/demo/memif_testbed.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"
#include "tools/systoled/config/key_file.hpp"

namespace systole::bench {
namespace {

// 200,000 packets/s, well below the rate that one core can send through the kernel.
constexpr std::size_t fleet_size = 20'000;
constexpr duration fleet_interval = 100ms;
constexpr std::size_t crash_count = 200;

class loopback_swarm {
public:
    loopback_swarm() {
        const launch_settings settings{.name = std::string{memif_testbed::swarm_name},
                                       .listen_address = address,
                                       .core = scoped_affinity::get_core(scoped_affinity::role::load)};
        const scoped_affinity affinity{scoped_affinity::role::load};
        process_ = &launcher.start_swarm(settings, fleet_size);
        while (peer_names.size() < fleet_size)
            peer_names.push_back(format_swarm_peer_name(memif_testbed::swarm_name, peer_names.size()));
    }

    void send_command(const std::string& line) const { process_->write_line(line); }

    node_launcher launcher{get_tools_directory()};
    const std::string address = make_loopback_settings(2).listen_address;
    std::vector<std::string> peer_names;

private:
    const child_process* process_ = nullptr;
};

struct monitor_metrics {
    sample_set peers_per_core;    ///< `fleet_size` divided by the fraction of a core used
    sample_set detection_delays;  ///< from deadline to verdict, in microseconds
};

/// Returns steady-state samples of peers per core. Before it returns, it kills `crash_count` peers and sleeps
/// until all their deadlines have passed.
sample_set measure_load_and_kill_peers(clockid_t cpu_clock, const auto& swarm) {
    const auto get_used_cpu_time = [&] { return get_cpu_time(cpu_clock); };
    std::this_thread::sleep_for(1s);
    sample_set peers_per_core;
    while (peers_per_core.size() < 7) {
        const duration cpu_time_before = get_used_cpu_time();
        const duration elapsed = time_batch(1, [] { std::this_thread::sleep_for(500ms); }).elapsed;
        peers_per_core.add(fleet_size * to_real(elapsed) / to_real(get_used_cpu_time() - cpu_time_before));
    }
    for (std::size_t crash_index = 0; crash_index < crash_count;
         ++crash_index, std::this_thread::sleep_for(1ms))
        static_cast<void>(
            swarm.send_command(fmt::format("kill {}", crash_index * (fleet_size / crash_count))));
    std::this_thread::sleep_for(12 * fleet_interval);
    return peers_per_core;
}

monitor_metrics measure_baseline() {
    const loopback_swarm swarm;
    const scoped_affinity affinity{scoped_affinity::role::engine};
    tick_monitor monitor{net::parse_endpoint(swarm.address), swarm.peer_names, fleet_interval,
                         read_key_file(swarm.launcher.get_key_path()).front()};
    for (const instant deadline = monotonic_now() + 10s; monitor.get_peer_count() < fleet_size;
         std::this_thread::sleep_for(10ms))
        ensure(monotonic_now() < deadline,
               "the baseline did not receive heartbeats from all peers within 10 s");
    return {measure_load_and_kill_peers(monitor.get_cpu_clock(), swarm), monitor.get_detection_delays()};
}

monitor_metrics measure_daemon(const std::string& node_name, pid_t pid, const auto& swarm) {
    const reader table_reader{node_name};
    ensure(wait_until_all_alive(table_reader, 10s), "not all swarm peers were alive within 10 s");
    clockid_t cpu_clock{};
    ensure(clock_getcpuclockid(pid, &cpu_clock) == 0, "clock_getcpuclockid() failed for systoled");
    monitor_metrics result{measure_load_and_kill_peers(cpu_clock, swarm)};
    const client::attachment attachment{node_name};
    for (systole_peer& peer : table_reader.peers()) {
        const shm::peer_record& record = attachment.get_segment().records[peer.slot];
        const instant suspect_deadline =
            record.last_rx_time.get() + shm::to_duration(record.suspect_after.get());
        if (const systole_reading reading = table_reader.read(peer); reading.state == SYSTOLE_SUSPECT)
            result.detection_delays.add(
                static_cast<double>(reading.since_ns - to_nanoseconds(suspect_deadline)) / 1e3);
    }
    return result;
}

monitor_metrics measure_uring() {
    loopback_swarm swarm;
    launch_settings settings = make_loopback_settings(1);
    for (const std::string& name : swarm.peer_names)
        settings.extra_tables += format_peer_table(name, swarm.address);
    const scoped_affinity affinity{scoped_affinity::role::engine};
    return measure_daemon(settings.name, swarm.launcher.start_daemon(settings).get_pid(), swarm);
}

monitor_metrics measure_memif() {
    const memif_testbed testbed{{.binary_directory = get_tools_directory(),
                                 .peer_count = fleet_size,
                                 .interval = fleet_interval,
                                 .should_busy_poll = false}};
    return measure_daemon(testbed.get_node_name(), testbed.get_engine_pid(), testbed);
}

benchmark_results measure_against_baseline() {
    const monitor_metrics baseline = measure_baseline();
    const auto compare_peers_per_core = [&](const char* name, const monitor_metrics& metrics) {
        return benchmark_result{name, metrics.peers_per_core.get_median(),
                                baseline.peers_per_core.get_median(), "peers",
                                fmt::format("at 100 ms, against the baseline; worst round {:.0f}",
                                            metrics.peers_per_core.get_quantile(0))};
    };
    const auto compare_detection_delay = [&](const char* name, const monitor_metrics& metrics) {
        ensure(
            metrics.detection_delays.size() == crash_count && baseline.detection_delays.size() == crash_count,
            fmt::format("expected {} suspicions; systoled reported {} and the baseline {}", crash_count,
                        metrics.detection_delays.size(), baseline.detection_delays.size()));
        return benchmark_result{
            name, metrics.detection_delays.get_median(), baseline.detection_delays.get_median(), "us",
            fmt::format("against the baseline; maximum {:.0f} against {:.0f}",
                        metrics.detection_delays.get_max(), baseline.detection_delays.get_max())};
    };
    const monitor_metrics uring = measure_uring();
    const monitor_metrics memif = measure_memif();
    return {compare_peers_per_core("per_core_uring", uring), compare_peers_per_core("per_core_memif", memif),
            compare_detection_delay("lateness_uring", uring),
            compare_detection_delay("lateness_memif", memif)};
}

const registration baseline_registration{
    {"per_core_uring", "per_core_memif", "lateness_uring", "lateness_memif"}, measure_against_baseline};

}  // namespace
}  // namespace systole::bench
