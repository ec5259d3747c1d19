#pragma once

#include <functional>
#include <vector>

#include "client/follower.hpp"
#include "client/table_scan.hpp"
#include "tools/systoled/telemetry/rate_limiter.hpp"

namespace systole {

/// Logs the verdicts and recoveries of peers at a bounded rate, whatever the size of the fleet.
///
/// It follows the transition rings, and writes a line when a peer becomes alive, suspect, dead or left, or
/// restarts. A line must pass two limits:
/// - a rate_limiter for each target state, so that a flood of recoveries cannot suppress the first failure;
/// - `max_peer_lines_per_minute` for each peer, so that one flapping peer cannot exhaust those limiters. When
///   the minute ends, one more line gives that peer's current verdict.
///
/// Suppressed transitions are counted by state, and summarised after 1 s and then at most every 10 s.
///
/// The caller supplies the time and the output, so tests need no clock. Used on the reporter thread only.
class transition_log {
public:
    struct line {
        instant time;
        bool is_warning;
        std::string text;
    };

    /// The burst size and interval of each state's rate_limiter.
    static constexpr int max_burst_lines = 20;
    static constexpr duration line_interval = 3s;
    static constexpr std::uint8_t max_peer_lines_per_minute = 6;

    /// The memory of `segment` must outlive this object. `write_line` is called from poll() and flush().
    transition_log(const shm::segment& segment, instant now, std::function<void(const line&)> write_line);

    /// Processes the transitions since the previous call, and writes the summary if it is due.
    void poll(instant now);

    /// Writes the pending summary, if any, even if it is not yet due.
    void flush(instant now);

    /// The number of peers by latest verdict. Peers that have never had one are not counted.
    [[nodiscard]] const client::state_counts& get_verdict_counts() const noexcept { return verdict_counts_; }

private:
    struct logged_peer {
        // One for each slot, so it is packed. `generation` and `minute` are only compared for change, for
        // which their low bits suffice.
        std::uint16_t generation = 0;
        std::uint8_t minute = 0;
        std::uint8_t line_count : 4 = 0;  // lines written in `minute`
        peer_state verdict : 4 = peer_state::unknown;
    };
    static_assert(sizeof(logged_peer) == 4);
    static_assert(max_peer_lines_per_minute < 16 && peer_state_names.size() <= 16, "must fit in 4 bits");

    struct state_log {
        rate_limiter limiter{line_interval, max_burst_lines};
        std::size_t suppressed_count = 0;
        std::vector<std::string> examples;
    };

    void process_event(const client::event& event, instant now);
    void report_flapping_peers(instant now);
    void set_verdict(logged_peer& peer, peer_state verdict) noexcept;
    void suppress_event(const client::event& event, state_log& log, instant now);
    [[nodiscard]] std::string get_peer_name(shm::slot_id slot) const;

    shm::segment segment_;
    client::follower follower_;
    std::function<void(const line&)> write_line_;
    std::vector<logged_peer> peers_;
    std::vector<shm::slot_id> flapping_slots_;  // peers that reached `max_peer_lines_per_minute`
    std::array<state_log, peer_state_names.size()> state_logs_;
    client::state_counts verdict_counts_;
    instant next_summary_time_ = instant::max();
    instant last_summary_time_ = instant::min();
};

}  // namespace systole
