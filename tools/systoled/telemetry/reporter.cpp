#include "tools/systoled/telemetry/reporter.hpp"

#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <condition_variable>

#include "engine/os/cores.hpp"
#include "tools/systoled/telemetry/health_log.hpp"
#include "tools/systoled/telemetry/transition_log.hpp"

namespace systole {
namespace {

/// The reporter polls on a timer. Waiting on the doorbell would make it compete for the CPU with the readers
/// that act on a verdict.
constexpr duration poll_period = 100ms;
constexpr duration health_period = 1s;

/// Updates the unit's status line, and resets systemd's watchdog while every shard renews its lease. Outside
/// systemd, sd_notify does nothing.
class systemd_notifier {
public:
    explicit systemd_notifier(const shm::segment& segment) : segment_{segment} {
        if (std::uint64_t watchdog_timeout_us = 0; sd_watchdog_enabled(0, &watchdog_timeout_us) > 0)
            period_ = std::min<duration>(period_, std::chrono::microseconds{watchdog_timeout_us} / 4);
    }

    void poll(instant now, const client::state_counts& verdicts) {
        if (now < next_notify_time_) return;
        const bool are_all_running = std::ranges::all_of(segment_.shards, [&](const shm::shard_block& shard) {
            return client::get_engine_state(segment_, shard, now) == client::engine_state::running;
        });
        if (are_all_running) {
            sd_notifyf(0, "WATCHDOG=1\nSTATUS=%s",
                       verdicts.get_total() > 0 ? verdicts.to_text().c_str() : "running");
        } else {
            sd_notify(0, "STATUS=a poll loop has stalled");
        }
        next_notify_time_ = now + period_;
    }

private:
    shm::segment segment_;
    duration period_ = 1s;
    instant next_notify_time_;
};

void write_log_line(const transition_log::line& entry) {
    spdlog::default_logger()->log(std::chrono::system_clock::now() - (monotonic_now() - entry.time), {},
                                  entry.is_warning ? spdlog::level::warn : spdlog::level::info, entry.text);
}

void run_reporter(const std::stop_token& stop_token, const shm::segment& segment) {
    os::set_background_priority("systole-report");
    transition_log transitions{segment, monotonic_now(), write_log_line};
    health_log health{segment};
    systemd_notifier notifier{segment};

    std::mutex sleep_mutex;
    std::unique_lock lock{sleep_mutex};
    std::condition_variable_any sleep_condition;
    for (instant next_health_time; !stop_token.stop_requested();) {
        sleep_condition.wait_for(lock, stop_token, poll_period, [] { return false; });
        transitions.poll(monotonic_now());
        const instant now = monotonic_now();
        notifier.poll(now, transitions.get_verdict_counts());
        if (now < next_health_time) continue;
        health.poll(now);
        next_health_time = now + health_period;
    }
    transitions.flush(monotonic_now());
}

}  // namespace

reporter::reporter(const shm::segment& segment) : thread_{run_reporter, segment} { sd_notify(0, "READY=1"); }

void reporter::stop() {
    sd_notify(0, "STOPPING=1");
    thread_.request_stop();
}

}  // namespace systole
