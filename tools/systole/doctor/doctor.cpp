#include "tools/systole/doctor/doctor.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <future>
#include <thread>

#include "client/attachment.hpp"
#include "client/reading.hpp"
#include "engine/os/cores.hpp"
#include "engine/time/duration_text.hpp"
#include "tools/systole/doctor/check_context.hpp"
#include "tools/systole/json_line.hpp"

namespace systole::doctor {
namespace {

constexpr auto severity_names = std::to_array<std::string_view>({"ok", "warning", "fault"});

/// Returns the longest scheduling delay of this thread in `measurement_duration`. Like a shard, it busy-polls
/// on `core`, or sleeps between polls if `core` is unset.
duration measure_max_stall(std::optional<unsigned> core, duration measurement_duration) {
    if (core) os::set_thread_affinity({*core});
    prctl(PR_SET_TIMERSLACK, 1000UL);
    const duration sleep_duration = core ? 0ms : 1ms;
    duration max_stall{};
    for (instant previous_time = monotonic_now(), deadline = previous_time + measurement_duration;
         previous_time < deadline;) {
        std::this_thread::sleep_for(sleep_duration);
        const instant now = monotonic_now();
        max_stall = std::max(max_stall, now - std::exchange(previous_time, now) - sleep_duration);
    }
    return max_stall;
}

duration measure_stalls(check_context& context, duration measurement_duration) {
    std::vector<std::optional<unsigned>> cores{context.settings.io.cores.begin(),
                                               context.settings.io.cores.end()};
    if (cores.empty()) cores.emplace_back();
    std::vector<std::future<duration>> results;
    results.reserve(cores.size());
    for (const auto core : cores)
        results.push_back(std::async(std::launch::async, measure_max_stall, core, measurement_duration));
    duration max_stall{};
    for (std::size_t index = 0; index < cores.size(); ++index) {
        try {
            const duration stall = results[index].get();
            max_stall = std::max(max_stall, stall);
            context.report_ok("stalls", fmt::format("{} stalled for at most {} in {}",
                                                    cores[index] ? fmt::format("core {}", *cores[index])
                                                                 : "a sleeping thread",
                                                    to_text(stall), to_text(measurement_duration)));
        } catch (const std::system_error& error) {
            context.report_error("cores", fmt::format("{}; is it outside this cpuset?", error.what()),
                                 {"cat /sys/fs/cgroup/cpuset.cpus.effective"});
        }
    }
    return max_stall;
}

/// Returns the longest stall that the node has recorded, or nullopt if it is not running. Measuring on the
/// cores of a running node would stall it.
std::optional<duration> read_running_node_max_stall(const std::string& node_name) {
    try {
        const client::attachment node{node_name};
        if (client::get_engine_state(node.get_segment(), monotonic_now()) != client::engine_state::running)
            return std::nullopt;
        duration max_stall{};
        for (const shm::shard_block& shard : node.get_segment().shards)
            max_stall = std::max(max_stall, shard.counters.max_stall_duration.get());
        return max_stall;
    } catch (const client::client_error& failure) {
        if (failure.error != ENOENT) throw;
        return std::nullopt;
    }
}

/// A stall under a quarter of the interval is not blindness. Returns the next value above 4 * `stall` that is
/// 1, 2 or 5 times a power of ten.
duration compute_safe_interval(duration stall) {
    for (duration decade = native::min_heartbeat_interval;; decade *= 10) {
        for (const int factor : {1, 2, 5}) {
            if (decade * factor > 4 * stall) return decade * factor;
        }
    }
}

void print_findings(const check_context& context, duration stall, duration safe_interval,
                    bool is_json_output) {
    json checks = json::array();
    static_assert(severity_names.size() == static_cast<std::size_t>(severity::error) + 1);
    for (const auto& [check, level, detail, fixes] : context.findings) {
        const std::string_view result = lookup_name(severity_names, level);
        checks.push_back({{"check", check}, {"result", result}, {"detail", detail}, {"fixes", fixes}});
        if (is_json_output) continue;
        fmt::print("{:8} {:15} {}\n", result, check, detail);
        for (const std::string& fix : fixes) fmt::print("{:24} $ {}\n", "", fix);
    }
    if (is_json_output)
        print_json_line({{"node", context.settings.name},
                         {"checks", checks},
                         {"longest_stall_ns", stall.count()},
                         {"shortest_safe_interval_ns", safe_interval.count()}});
    flush_output();
}

}  // namespace
}  // namespace systole::doctor

namespace systole {

bool run_doctor(const doctor_options& options, bool is_json_output) {
    using namespace doctor;
    const config settings = read_config(options.config_file);
    const std::optional<duration> reported_stall = read_running_node_max_stall(settings.name);
    check_context context{settings, host_files{options.root_directory}, reported_stall.has_value()};
    check_cores(context);
    check_network(context);

    const auto min_interval_peer = std::ranges::min_element(settings.peers, {}, &peer_settings::interval);
    const duration interval = min_interval_peer != settings.peers.end() ? min_interval_peer->interval : 1s;
    const duration stall =
        reported_stall ? *reported_stall : measure_stalls(context, options.measurement_duration);
    // A node records only stalls that are significant at its interval, so zero proves no shorter interval
    // safe.
    const duration safe_interval = reported_stall == 0ns ? interval : compute_safe_interval(stall);
    if (reported_stall)
        context.report_ok("stalls", "the node is running, and " +
                                        (stall == 0ns ? "has recorded no stall"
                                                      : "its longest stall was " + to_text(stall)));
    const std::string advice = "the shortest safe interval is " + to_text(safe_interval);
    if (4 * stall < interval) {
        context.report_ok("interval", advice);
    } else {
        context.report_warning(
            "interval", fmt::format("{}; at {} stalls will cause blindness and delay this node's heartbeats",
                                    advice, to_text(interval)));
    }
    print_findings(context, stall, safe_interval, is_json_output);
    return std::ranges::count(context.findings, severity::error, &finding::level) == 0;
}

}  // namespace systole
