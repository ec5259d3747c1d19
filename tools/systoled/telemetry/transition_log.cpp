#include "tools/systoled/telemetry/transition_log.hpp"

#include <fmt/format.h>

#include <cassert>

#include "engine/shm/name_index.hpp"

namespace systole {
namespace {

constexpr duration first_summary_delay = 1s;
constexpr duration summary_interval = 10s;
constexpr std::size_t max_examples = 3;

std::uint8_t to_minute(instant time) noexcept {
    return static_cast<std::uint8_t>(time.time_since_epoch() / 1min);
}

}  // namespace

transition_log::transition_log(const shm::segment& segment, instant now,
                               std::function<void(const line&)> write_line)
    : segment_{segment},
      follower_{segment, client::follower::start_mode::from_unknown, now},
      write_line_{std::move(write_line)},
      peers_(segment.records.size()) {}

void transition_log::poll(instant now) {
    report_flapping_peers(now);
    // Bounded, so that the call returns even if events arrive faster than they are processed.
    client::event event;
    for (std::size_t remaining_count = 4 * peers_.size();
         remaining_count > 0 && (follower_.poll_published(event) || follower_.poll_derived(now, event));
         --remaining_count) {
        if (!event.is_lapped) process_event(event, now);
    }
    if (now >= next_summary_time_) flush(now);
}

void transition_log::process_event(const client::event& event, instant now) {
    assert(static_cast<std::size_t>(event.slot) < peers_.size());
    logged_peer& peer = peers_[static_cast<std::size_t>(event.slot)];
    const auto generation = static_cast<std::uint16_t>(event.generation);
    if (peer.generation != generation || event.reason == state_reason::removed) {
        set_verdict(peer, peer_state::unknown);
        peer = logged_peer{generation};
    }
    // `late` is not a verdict, and `unknown` describes the local node, which health_log covers.
    if (event.to == peer_state::late || event.to == peer_state::unknown) return;
    if (event.to == peer.verdict && event.reason != state_reason::restarted) return;
    set_verdict(peer, event.to);

    state_log& log = state_logs_.at(static_cast<std::size_t>(event.to));
    if (std::exchange(peer.minute, to_minute(now)) != to_minute(now)) peer.line_count = 0;
    if (peer.line_count == max_peer_lines_per_minute || !log.limiter.try_acquire(now))
        return suppress_event(event, log, now);
    const bool is_last_line = ++peer.line_count == max_peer_lines_per_minute;
    if (is_last_line) flapping_slots_.push_back(event.slot);
    write_line_({event.time, is_failed(event.to),
                 fmt::format("peer {} is {} ({}){}", get_peer_name(event.slot), get_name(event.to),
                             get_name(event.reason),
                             is_last_line ? "; it is flapping, so further transitions are summarised" : "")});
}

// Logs the current verdict of each rate-limited peer once its minute has ended, since a summary omits it.
void transition_log::report_flapping_peers(instant now) {
    std::erase_if(flapping_slots_, [&](shm::slot_id slot) {
        const logged_peer& peer = peers_[static_cast<std::size_t>(slot)];
        if (peer.line_count < max_peer_lines_per_minute) return true;  // the peer was removed
        if (peer.minute == to_minute(now)) return false;
        write_line_(
            {now, is_failed(peer.verdict),
             fmt::format("peer {} is {} after flapping", get_peer_name(slot), get_name(peer.verdict))});
        return true;
    });
}

void transition_log::set_verdict(logged_peer& peer, peer_state verdict) noexcept {
    assert(verdict != peer_state::late);
    assert(peer.verdict == peer_state::unknown || verdict_counts_[peer.verdict] > 0);
    if (peer.verdict != peer_state::unknown) --verdict_counts_[peer.verdict];
    if (verdict != peer_state::unknown) ++verdict_counts_[verdict];
    peer.verdict = verdict;
}

void transition_log::suppress_event(const client::event& event, state_log& log, instant now) {
    ++log.suppressed_count;
    next_summary_time_ = std::min(next_summary_time_,
                                  std::max(now + first_summary_delay, last_summary_time_ + summary_interval));
    if (log.examples.size() > max_examples) return;
    // One name more than `max_examples` is stored, so that flush() knows to print "...".
    std::string name = get_peer_name(event.slot);
    if (std::ranges::count(log.examples, name) == 0) log.examples.push_back(std::move(name));
}

void transition_log::flush(instant now) {
    std::vector<std::string> parts;
    bool is_warning = false;
    for (const peer_state state : client::state_counts::display_order) {
        state_log& log = state_logs_[static_cast<std::size_t>(state)];
        if (log.suppressed_count == 0) continue;
        if (log.examples.size() > max_examples) log.examples.back() = "...";
        parts.push_back(fmt::format("{} to {} ({})", log.suppressed_count, get_name(state),
                                    fmt::join(log.examples, ", ")));
        is_warning |= is_failed(state);
        log = {log.limiter};
    }
    if (parts.empty()) return;
    write_line_(
        {now, is_warning,
         fmt::format("further transitions: {}; now {}", fmt::join(parts, ", "), verdict_counts_.to_text())});
    last_summary_time_ = now;
    next_summary_time_ = instant::max();
}

std::string transition_log::get_peer_name(shm::slot_id slot) const {
    const auto label = read_label(segment_, slot);
    return std::string{label && static_cast<std::uint16_t>(label->generation) ==
                                    peers_[static_cast<std::size_t>(slot)].generation
                           ? label->name.view()
                           : "(removed)"};
}

}  // namespace systole
