// Latency from a service's exit to its verdict, and the cost of client library calls.
#include <benchmark/benchmark.h>
#include <systole/systole.hpp>

#include <csignal>
#include <thread>

#include "bench/comparison.hpp"
#include "bench/loopback_node.hpp"
#include "engine/os/process.hpp"
#include "tools/systole/demo/memif_testbed.hpp"

namespace systole::bench {
namespace {

void wait_for_state(const reader& table_reader, systole_peer& peer, systole_state expected_state) {
    for (const instant deadline = monotonic_now() + 20s; table_reader.state(peer) != expected_state;
         std::this_thread::sleep_for(1ms))
        ensure(monotonic_now() < deadline, fmt::format("peer {} did not become {} within 20 s", peer.name,
                                                       systole_state_name(expected_state)));
}

/// Microseconds from SIGKILL to the `dead` verdict and to a readable pidfd, for the same processes.
struct crash_latencies {
    sample_set verdict_latencies;
    sample_set pidfd_latencies;
};

crash_latencies measure_crashes(const std::string& host_name, const std::string& monitor_name, int mebibytes,
                                int crash_count) {
    const scoped_affinity affinity{scoped_affinity::role::load};
    const reader table_reader{monitor_name};
    systole_peer peer = table_reader.find(host_name + "/db");
    crash_latencies times;
    for (; crash_count > 0; --crash_count) {
        const child_process service_process{
            {get_tools_directory() / "../bench/victim", host_name, std::to_string(mebibytes)}, "/dev/stderr"};
        const os::descriptor pidfd = os::open_process(service_process.get_pid());
        wait_for_state(table_reader, peer, SYSTOLE_ALIVE);
        std::this_thread::sleep_for(5ms);
        pollfd exit_poll{pidfd.get(), POLLIN};
        const instant kill_time = monotonic_now();
        kill(service_process.get_pid(), SIGKILL);
        ensure(poll(&exit_poll, 1, 20'000) == 1, "the service process did not exit within 20 s of SIGKILL");
        times.pidfd_latencies.add(to_real(monotonic_now() - kill_time) / 1e3);
        wait_for_state(table_reader, peer, SYSTOLE_DEAD);
        times.verdict_latencies.add(
            static_cast<double>(table_reader.read(peer).since_ns - to_nanoseconds(kill_time)) / 1e3);
    }
    return times;
}

benchmark_results measure_crash_notice() {
    const launch_settings host = make_loopback_settings(1);
    const std::string peer_table = format_peer_table(host.name + "/db", host.listen_address);
    benchmark_results results;
    const auto measure_monitor = [&](const std::string& name, const std::string& monitor_name,
                                     std::string_view target_note) {
        for (const bool is_large : {false, true}) {
            const crash_latencies times =
                measure_crashes(host.name, monitor_name, is_large ? 2048 : 1, is_large ? 7 : 41);
            results.push_back({name + (is_large ? "_2g" : ""), times.verdict_latencies.get_median(),
                               times.pidfd_latencies.get_median(), "us",
                               fmt::format("against a local pidfd; {}maximum {:.0f}",
                                           is_large ? "" : target_note, times.verdict_latencies.get_max())});
        }
    };
    {
        launch_settings single_node = host;
        single_node.core = scoped_affinity::get_core(scoped_affinity::role::engine);
        single_node.extra_tables = peer_table;
        node_launcher launcher{get_tools_directory()};
        launcher.start_daemon(single_node);
        measure_monitor("crash_notice", single_node.name, "target 0.25; ");
    }
    launch_settings monitor = make_loopback_settings(2);
    monitor.extra_tables = peer_table;
    node_launcher launcher{get_tools_directory()};
    launcher.start_daemon(host);
    launcher.start_daemon(monitor);
    measure_monitor("crash_notice_sleeping", monitor.name, "target 2000 us; ");
    return results;
}

benchmark_results measure_client() {
    constexpr std::size_t peer_count = 1'000'000;
    const memif_testbed testbed{{get_tools_directory(), peer_count, 2s, false}};
    ensure(testbed.wait_until_all_alive(120s), "not all swarm peers were alive within 120 s");
    const reader table_reader{testbed.get_node_name()};
    systole_peer peer = table_reader.find("peer-7");
    std::vector<std::uint8_t> states(systole_read_table(table_reader.handle(), nullptr, nullptr, 0));
    std::vector<float> levels(states.size());
    std::vector<char> reference_buffer(64 * peer_count, 1);

    std::optional<service> local_service{std::in_place, "bench", 0ns, testbed.get_node_name()};
    const auto make_table_read = [&](float* level_buffer) {
        return [&, level_buffer] {
            return time_batch(1, [&] {
                systole_read_table(table_reader.handle(), states.data(), level_buffer, states.size());
            });
        };
    };
    const auto times = run_interleaved(
        {make_call_benchmark([] { benchmark::DoNotOptimize(monotonic_now()); }),
         make_call_benchmark([&] { local_service->progress(); }),
         make_call_benchmark([&] { benchmark::DoNotOptimize(table_reader.level(peer)); }),
         make_table_read(nullptr), make_table_read(levels.data()),
         [&] {
             return time_batch(1, [&] {
                 benchmark::DoNotOptimize(std::memchr(reference_buffer.data(), 0, reference_buffer.size()));
             });
         }},
        11, 40ms);
    local_service.reset();

    const std::filesystem::path source_directory = SYSTOLE_SOURCE;
    const std::filesystem::path client_directory = get_tools_directory() / "../client";
    const child_process python{
        {"/usr/bin/env", "SYSTOLE_LIBRARY=" + (client_directory / "libsystole.so.0").string(),
         "PYTHONPATH=" + (source_directory / "client/python").string(), "/usr/bin/python3",
         source_directory / "bench/client_costs.py", testbed.get_node_name()},
        "/dev/stderr"};
    std::array<double, 4> python_times{};
    for (double& time_ns : python_times)
        time_ns = std::stod(python.read_line(60s).value_or("the script failed"));

    const auto make_result = [&](const char* name, std::size_t measured_index, std::size_t reference_index,
                                 double scale, const char* unit, const char* reference_name) {
        return benchmark_result{name, times[measured_index].get_median() / scale,
                                times[reference_index].get_median() / scale, unit,
                                fmt::format("against {}; slowest round {:.1f}", reference_name,
                                            times[measured_index].get_max() / scale)};
    };
    return {make_result("progress", 1, 0, 1, "ns", "clock_gettime"),
            make_result("level", 2, 0, 1, "ns", "clock_gettime"),
            make_result("table_states_1m", 3, 5, 1e6, "ms", "reading 64 MB"),
            make_result("table_1m", 4, 5, 1e6, "ms", "reading 64 MB"),
            {"python_progress", python_times[1], python_times[0], "ns", "against time.monotonic_ns()"},
            {"python_level", python_times[2], python_times[0], "ns", "against time.monotonic_ns()"},
            {"python_table_1m", python_times[3] / 1e6, times[4].get_median() / 1e6, "ms",
             "against the same from C"}};
}

const registration crash_notice_registration{
    {"crash_notice", "crash_notice_2g", "crash_notice_sleeping", "crash_notice_sleeping_2g"},
    measure_crash_notice};
const registration client_registration{{"progress", "level", "table_states_1m", "table_1m", "python_progress",
                                        "python_level", "python_table_1m"},
                                       measure_client};

}  // namespace
}  // namespace systole::bench
