#include "tools/systole/demo/demo.hpp"

#include <fmt/core.h>

#include <cassert>
#include <map>

#include "engine/os/signals.hpp"
#include "engine/time/duration_text.hpp"
#include "tools/systole/demo/memif_testbed.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"

namespace systole {
namespace {

constexpr std::size_t round_count = 5;
constexpr std::size_t kills_per_round = 4;

/// Measures detection times and counts false suspicions, using only libsystole and the kill times.
class crash_observer {
public:
    crash_observer(const std::string& node, const os::signal_source& signals, bool is_verbose)
        : reader_{node}, events_{reader_.follow()}, signals_{&signals}, is_verbose_{is_verbose} {}

    void expect_crash(const std::string& peer, instant kill_time) {
        // A peer that is already falsely suspected has no further transition, so its detection time is zero.
        systole_peer handle = reader_.find(peer);
        const systole_reading reading = reader_.read(handle);
        const bool is_already_suspect =
            reading.state == SYSTOLE_SUSPECT && reading.since_ns < to_nanoseconds(kill_time);
        killed_peers_[peer] = {kill_time, is_already_suspect ? std::optional{0ns} : std::nullopt};
    }

    void process_events_for(duration period) {
        for (const instant deadline = monotonic_now() + period; monotonic_now() < deadline;) {
            if (signals_->read_signal() != 0) throw std::runtime_error{"interrupted"};
            while (const auto event = events_.next(10ms)) {
                handle_event(*event);
                if (monotonic_now() >= deadline) break;
            }
        }
    }

    /// Returns the time from the kill to the verdict for each killed peer that is now suspected, in ascending
    /// order.
    [[nodiscard]] std::vector<duration> get_detection_times() const {
        std::vector<duration> detection_times;
        for (const auto& [name, crash] : killed_peers_) {
            if (crash.detection_time) detection_times.push_back(*crash.detection_time);
        }
        std::ranges::sort(detection_times);
        return detection_times;
    }

    [[nodiscard]] std::size_t get_false_suspicion_count() const noexcept { return false_suspicion_count_; }

    [[nodiscard]] std::uint64_t count_heartbeats() const {
        std::uint64_t total = 0;
        for (systole_peer& peer : reader_.peers()) total += reader_.read(peer).heartbeats;
        return total;
    }

private:
    struct killed_peer {
        instant kill_time;
        std::optional<duration> detection_time;
    };

    void handle_event(const systole_event& event) {
        if (event.kind != SYSTOLE_EVENT_TRANSITION) return;
        const instant event_time{duration{event.time_ns}};
        const auto entry = killed_peers_.find(event.peer.name);
        if (entry == killed_peers_.end() || event_time < entry->second.kill_time) {
            false_suspicion_count_ += event.to == SYSTOLE_SUSPECT;
            return;
        }
        killed_peer& crash = entry->second;
        if (event.to == SYSTOLE_SUSPECT && !crash.detection_time)
            crash.detection_time = event_time - crash.kill_time;
        if (event.to == SYSTOLE_ALIVE) crash.detection_time.reset();
        if (is_verbose_ && (event.to == SYSTOLE_LATE || event.to == SYSTOLE_SUSPECT)) {
            fmt::print("  {:10} {:8} {:5.1f} ms after the kill\n", event.peer.name,
                       systole_state_name(event.to), to_real(event_time - crash.kill_time) / 1e6);
        }
    }

    reader reader_;
    events events_;
    const os::signal_source* signals_;
    bool is_verbose_;
    std::map<std::string, killed_peer> killed_peers_;
    std::size_t false_suspicion_count_ = 0;
};

}  // namespace

bool run_demo(const demo_options& options, bool is_json_output) {
    assert(options.peer_count >= round_count * kills_per_round);
    const os::signal_source signals{SIGINT, SIGTERM, SIGPIPE};
    const auto print_progress = [&](const std::string& line) {
        if (!is_json_output) fmt::print("{}\n", line);
        flush_output();
    };
    print_progress(fmt::format(
        "Starting systoled on DPDK (memif) and a swarm of {} peers, each sending a heartbeat every {}.",
        options.peer_count, to_text(options.interval)));
    const memif_testbed testbed{{std::filesystem::read_symlink("/proc/self/exe").parent_path(),
                                 options.peer_count, options.interval}};
    crash_observer observer{testbed.get_node_name(), signals, !is_json_output};
    if (!testbed.wait_until_all_alive(10s)) testbed.throw_with_log("not all peers became alive within 10s");
    print_progress("All are alive. This process reads the engine's shared memory.");

    const instant start_time = monotonic_now();
    const std::uint64_t initial_heartbeat_count = observer.count_heartbeats();
    observer.process_events_for(1s);
    for (std::size_t round = 0; round < round_count; ++round) {
        const std::size_t first_peer_index = round * (options.peer_count / round_count);
        const std::string command =
            fmt::format("kill {}-{}", first_peer_index, first_peer_index + kills_per_round - 1);
        print_progress("\n" + command);
        const instant kill_time = testbed.send_command(command);
        for (std::size_t peer_index = first_peer_index; peer_index < first_peer_index + kills_per_round;
             ++peer_index) {
            observer.expect_crash(format_swarm_peer_name(memif_testbed::swarm_name, peer_index), kill_time);
        }
        observer.process_events_for(600ms + 4 * options.interval);
    }
    constexpr std::size_t killed_count = round_count * kills_per_round;
    if (observer.get_detection_times().size() < killed_count) observer.process_events_for(3s);

    const double heartbeat_rate = static_cast<double>(observer.count_heartbeats() - initial_heartbeat_count) /
                                  (to_real(monotonic_now() - start_time) / 1e9);
    const std::vector<duration> detection_times = observer.get_detection_times();
    const duration median_detection_time =
        detection_times.empty() ? 0ns : detection_times[detection_times.size() / 2];
    const duration max_detection_time = detection_times.empty() ? 0ns : detection_times.back();
    print_progress(fmt::format(
        "\nheartbeats:       {:.0f} a second\ncrashes detected: {} of {}\ndetection time:   median {}, "
        "maximum {}\nfalse suspicions: {}",
        heartbeat_rate, detection_times.size(), killed_count, to_text(median_detection_time),
        to_text(max_detection_time), observer.get_false_suspicion_count()));
    if (is_json_output) {
        print_json_line({{"peers", options.peer_count},
                         {"heartbeats_per_second", heartbeat_rate},
                         {"killed", killed_count},
                         {"detected", detection_times.size()},
                         {"median_detection_ns", median_detection_time.count()},
                         {"longest_detection_ns", max_detection_time.count()},
                         {"false_suspicions", observer.get_false_suspicion_count()}});
    }
    return detection_times.size() == killed_count;
}

}  // namespace systole
