#include "tools/systole/status/explain.hpp"

#include <ranges>

#include "engine/time/duration_text.hpp"
#include "tools/systole/status/bfd_sessions.hpp"

namespace systole {
namespace {

constexpr std::size_t max_displayed_transitions = 10;

std::string format_time_and_age(instant time, instant now) {
    return fmt::format("{}, {} ago", format_time_of_day(time), to_text(std::max(now - time, 0ns)));
}

std::string format_timeouts(const client::reading& peer) {
    const duration timeout = shm::to_duration(peer.suspect_after);
    return fmt::format("late after {}, suspect after {} (level {})",
                       to_text(shm::to_duration(peer.late_after)), to_text(timeout),
                       format_level(peer.curve.level_at(timeout)));
}

std::string format_session(const bfd_status& session) {
    return fmt::format(
        "{} here, {} there; {} flap(s), last down: {}", get_name(session.local.state),
        session.remote.discriminator != 0 ? get_name(session.remote.state) : "nothing received",
        session.flap_count, get_name(session.last_down_diagnostic));
}

}  // namespace

std::string describe_reason(const client::reading& peer) {
    switch (peer.reason) {
        case state_reason::starting:
            return "heartbeats have been requested, but the peer has not answered yet";
        case state_reason::heartbeat: return "its heartbeats arrive on time";
        case state_reason::restarted: return "it has restarted, and its heartbeats arrive on time";
        case state_reason::overdue: return "a heartbeat is overdue, but the timeout has not passed";
        case state_reason::timeout: return "no heartbeat came within the timeout; it may still be running";
        case state_reason::no_answer:
            return "it has never answered; check its address, its name and key or its BFD session, and the "
                   "firewall";
        case state_reason::goodbye: return "it announced a clean shutdown";
        case state_reason::blind:
            return "this node could not receive: it stalled, dropped packets or had no link";
        case state_reason::engine_stale: return "this node's engine is frozen or was killed";
        case state_reason::engine_stopped: return "this node's engine has stopped";
        case state_reason::signalled_down: return "the neighbour took the BFD session down";
        case state_reason::exited: return "its host reports that its process exited";
        case state_reason::hung: return "its host reports that it makes no progress";
        case state_reason::grace:
            return "its host's daemon has stopped, and its grace period for a restart has not expired";
        default: return std::string{get_name(peer.reason)};
    }
}

std::string format_group_verdict(const shm::view_table* views, std::string_view peer) {
    const auto [suspecting_count, is_failed] =
        client::get_latest_verdict(views != nullptr ? views->find(peer) : nullptr);
    return is_failed || suspecting_count > 0
               ? fmt::format("{}suspected by {}", is_failed ? "failed, " : "", suspecting_count)
               : "";
}

std::vector<styled_line> explain_peer(const client::attachment& node, const peer_row& peer) {
    const shm::segment& segment = node.get_segment();
    const client::reading& reading = peer.reading;
    const instant now = monotonic_now();
    std::vector<styled_line> lines{{{std::string{peer.get_name()}, text_style::bold},
                                    {" is "},
                                    {std::string{get_name(reading.state)}, get_state_style(reading.state)},
                                    {fmt::format(" ({})", get_name(reading.reason))}}};
    const auto add_line = [&](std::string_view heading, std::string text) {
        lines.push_back({{fmt::format("  {:12}", heading), text_style::faint}, {std::move(text)}});
    };

    add_line("why", describe_reason(reading));
    add_line("since", format_time_and_age(peer.state_change_time, now));
    add_line("silence", fmt::format("{} observed, level {}", to_text(reading.silence),
                                    format_level(reading.get_level())));
    if (reading.heartbeat_count > 0) {
        add_line("timeout", format_timeouts(reading));
        add_line("heartbeats", fmt::format("{}, promised every {}; the last at {}", reading.heartbeat_count,
                                           to_text(shm::to_duration(reading.announced_interval)),
                                           format_time_and_age(reading.last_rx_time, now)));
    } else {
        add_line("heartbeats", "none");
    }
    add_line("address", fmt::format("{}, {}, on shard {}", to_text(peer.label.address),
                                    lookup_name(shm::peer_origin_names, peer.label.origin),
                                    &segment.get_shard(peer.slot) - segment.shards.data()));
    if (const auto session = bfd_status_reader{segment}.find(peer.slot))
        add_line("bfd", format_session(*session));
    if (node.get_view_table() != nullptr) {
        const std::string group_verdict = format_group_verdict(node.get_view_table(), peer.get_name());
        add_line("group", group_verdict.empty() ? "no member suspects it" : group_verdict);
    }

    const peer_history history = read_histories(segment, {&peer, 1}).front();
    for (const char* heading = "transitions";
         const shm::transition& transition :
         history | std::views::reverse | std::views::take(max_displayed_transitions)) {
        add_line(std::exchange(heading, ""), format_time_of_day(transition.time) + "  ");
        lines.back().push_back({std::string{get_name(transition.to)}, get_state_style(transition.to)});
        lines.back().push_back({fmt::format(" ({})", get_name(transition.reason))});
    }
    return lines;
}

}  // namespace systole
