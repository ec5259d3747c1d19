// Start-up time, reload time and the rate of peer changes, at increasing peer counts.
#include <fmt/core.h>

#include <thread>

#include "bench/comparison.hpp"
#include "client/daemon_connection.hpp"
#include "tools/systole/demo/memif_testbed.hpp"

namespace systole::bench {
namespace {

constexpr std::array<std::pair<std::size_t, const char*>, 3> fleet_sizes{
    {{1000, "1k"}, {100'000, "100k"}, {1'000'000, "1m"}}};

struct lifecycle_times {
    double ready_ms;
    double alive_ms;
    double reload_ms;
};

lifecycle_times measure_lifecycle(std::size_t peer_count, bool should_use_list_file) {
    const memif_testbed testbed{{.binary_directory = get_tools_directory(),
                                 .peer_count = peer_count,
                                 .interval = 1s,
                                 .should_use_peer_list = should_use_list_file}};
    const auto get_elapsed_ms = [&] { return to_real(monotonic_now() - testbed.get_start_time()) / 1e6; };
    const double ready_ms = get_elapsed_ms();
    ensure(testbed.wait_until_all_alive(60s), "not all swarm peers were alive within 60 s");
    const double alive_ms = get_elapsed_ms();
    client::daemon_connection connection{
        client::daemon_address::from_node(testbed.get_node_name(), shm::control_socket)};
    sample_set reload_times;
    while (reload_times.size() < 3) {
        reload_times.add(to_real(time_batch(1,
                                            [&] {
                                                connection.send_request(shm::peer_request{
                                                    .type = shm::peer_request::action::reload});
                                            })
                                     .elapsed) /
                         1e6);
    }
    return {ready_ms, alive_ms, reload_times.get_median()};
}

/// The reference for each size is the previous size's time, scaled by the peer count. A ratio of 1 is linear.
benchmark_results measure_lifecycles() {
    benchmark_results results;
    lifecycle_times previous_times{};
    for (double previous_peer_count = 0; const auto& [peer_count, label] : fleet_sizes) {
        const lifecycle_times times = measure_lifecycle(peer_count, true);
        const double scale =
            previous_peer_count > 0 ? static_cast<double>(peer_count) / previous_peer_count : 1;
        if (previous_peer_count == 0) previous_times = times;
        const char* const reference_note =
            previous_peer_count > 0 ? "against the previous size, scaled" : "the smallest size";
        results.push_back(
            {fmt::format("start_{}", label), times.alive_ms, previous_times.alive_ms * scale, "ms",
             fmt::format("until all are alive, {}; readable after {:.0f}", reference_note, times.ready_ms)});
        results.push_back({fmt::format("reload_{}", label), times.reload_ms, previous_times.reload_ms * scale,
                           "ms", reference_note});
        previous_times = times;
        previous_peer_count = static_cast<double>(peer_count);
    }
    const lifecycle_times table_times = measure_lifecycle(fleet_sizes.back().first, false);
    results.push_back({"start_1m_tables", table_times.alive_ms, previous_times.alive_ms, "ms",
                       "[[peer]] tables against a list file; target 10000 ms"});
    results.push_back({"reload_1m_tables", table_times.reload_ms, previous_times.reload_ms, "ms",
                       "[[peer]] tables against a list file"});
    return results;
}

// The engine and the swarm sleep when idle, because the control thread and its client share their two cores.
benchmark_results measure_churn() {
    const memif_testbed testbed{{get_tools_directory(), 100'000, 100ms, false}};
    ensure(testbed.wait_until_all_alive(60s), "not all swarm peers were alive within 60 s");
    const reader table_reader{testbed.get_node_name()};
    events event_stream = table_reader.follow();
    std::size_t suspicion_count = 0;
    std::size_t add_remove_count = 0;
    const instant start_time = monotonic_now();
    for (; monotonic_now() < start_time + 10s; ++add_remove_count) {
        const std::string name = fmt::format("extra-{}", add_remove_count);
        table_reader.add_peer(name, "198.18.0.2");
        table_reader.remove_peer(name);
        while (const auto event = event_stream.next(0ns)) suspicion_count += event->to == SYSTOLE_SUSPECT;
    }
    ensure(suspicion_count == 0,
           fmt::format("{} false suspicions while peers were added and removed", suspicion_count));
    return {{"churn", static_cast<double>(add_remove_count) / 10, 10'000, "1/s",
             "peers added and removed under a load of 1,000,000 heartbeats/s, with no suspicion; against the "
             "target"}};
}

const registration lifecycle_registration{{"start_1k", "reload_1k", "start_100k", "reload_100k", "start_1m",
                                           "reload_1m", "start_1m_tables", "reload_1m_tables"},
                                          measure_lifecycles};
const registration churn_registration{{"churn"}, measure_churn};

}  // namespace
}  // namespace systole::bench
