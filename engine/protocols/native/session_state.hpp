#pragma once

#include <cassert>
#include <optional>

#include "engine/shm/verdict.hpp"

// The state machine of a native session, on the monitor's side.
//
// A session is one monitor's subscription to one peer. Its state alone determines the verdict that readers
// see (`get_verdict`), and changes only through `get_next_state`. The monitor decides which event a message
// or a timeout is: it authenticates, rejects replays and allows for local packet loss first.
//
// Two pieces of data are independent of the state, and are kept beside it in session.hpp: the stream, which
// validates stream messages, and the handshake, which counts requests and their responses.
//
// docs/protocol.md has the same transitions as a table. A test compares the two.
namespace systole::native {

enum class session_state : std::uint8_t {
    idle,            ///< The slot has no native peer.
    subscribing,     ///< No heartbeat has been accepted from the peer's current address.
    alive,           ///< Heartbeats arrive on time.
    late,            ///< A heartbeat is overdue.
    late_reachable,  ///< As `late`, and a probe has been sent although a local link is down.
    blind,           ///< The silence may be this host's fault.
    grace,           ///< The peer's daemon announced a restart.
    no_answer,       ///< The timeout passed, and no heartbeat was ever accepted.
    timed_out,       ///< The timeout passed.
    hung,            ///< The peer's daemon reports that the service makes no progress.
    dead,            ///< The peer's daemon saw the process exit.
    left,            ///< The peer said goodbye.
};

inline constexpr auto session_state_names =
    std::to_array<std::string_view>({"idle", "subscribing", "alive", "late", "late_reachable", "blind",
                                     "grace", "no_answer", "timed_out", "hung", "dead", "left"});

enum class session_event : std::uint8_t {
    added,
    removed,
    address_changed,
    heartbeat,         ///< A heartbeat, or a grant that counts as one, shows that the peer is alive now.
    stale_heartbeat,   ///< The same, but it waited in the RX queue for longer than the peer may be silent.
    overdue,           ///< The detector's first deadline passed.
    timeout,           ///< The last deadline passed.
    request_timeout,   ///< The same, for a peer from which no heartbeat was ever accepted.
    local_fault,       ///< The subscription expired unrenewed, or a probe failed on a link that is down.
    probe_routed,      ///< A probe was sent while a local link is down.
    probe_not_routed,  ///< Any other completion of a probe.
    sender_full,       ///< The peer responds, but its subscription table is full.
    grace_notice,
    hung_notice,
    died_notice,
    goodbye_notice,
};

inline constexpr auto session_event_names = std::to_array<std::string_view>(
    {"added", "removed", "address_changed", "heartbeat", "stale_heartbeat", "overdue", "timeout",
     "request_timeout", "local_fault", "probe_routed", "probe_not_routed", "sender_full", "grace_notice",
     "hung_notice", "died_notice", "goodbye_notice"});

struct session_verdict {
    peer_state state;
    state_reason reason;
};

/// What readers see in `state`. For `alive` the peer table may publish the reason `restarted` instead.
constexpr session_verdict get_verdict(session_state state) noexcept {
    using enum session_state;
    switch (state) {
        case idle: return {peer_state::unknown, state_reason::removed};
        case subscribing: return {peer_state::unknown, state_reason::starting};
        case alive: return {peer_state::alive, state_reason::heartbeat};
        case late:
        case late_reachable: return {peer_state::late, state_reason::overdue};
        case blind: return {peer_state::unknown, state_reason::blind};
        case grace: return {peer_state::unknown, state_reason::grace};
        case no_answer: return {peer_state::suspect, state_reason::no_answer};
        case timed_out: return {peer_state::suspect, state_reason::timeout};
        case hung: return {peer_state::suspect, state_reason::hung};
        case dead: return {peer_state::dead, state_reason::exited};
        case left: return {peer_state::left, state_reason::goodbye};
    }
    __builtin_unreachable();
}

constexpr bool is_late(session_state state) noexcept { return get_verdict(state).state == peer_state::late; }

constexpr bool is_unknown(session_state state) noexcept {
    return get_verdict(state).state == peer_state::unknown;
}

constexpr bool is_suspect(session_state state) noexcept {
    return get_verdict(state).state == peer_state::suspect;
}

/// Whether the peer's incarnation has ended. Only a grant for another incarnation leads out of such a state.
constexpr bool is_final(session_state state) noexcept {
    return state == session_state::dead || state == session_state::left;
}

/// Returns the state that `event` leads to from `state`, or nothing if `state` ignores the event.
constexpr std::optional<session_state> get_next_state(session_state state, session_event event) noexcept {
    using enum session_state;
    using enum session_event;
    const auto next_if = [](bool condition, session_state next_state) {
        return condition ? std::optional{next_state} : std::nullopt;
    };
    if (state == idle) return next_if(event == added, subscribing);
    const bool is_undecided = is_late(state) || is_unknown(state);
    switch (event) {
        case added: return std::nullopt;
        case removed: return idle;
        // Heartbeats from the previous address say nothing about the new one. A verdict or a grace remains.
        case address_changed: return next_if(state == alive || (is_undecided && state != grace), subscribing);
        case heartbeat: return alive;
        case stale_heartbeat: return blind;
        case overdue: return next_if(state == alive, late);
        case timeout: return next_if(is_undecided, timed_out);
        case request_timeout: return next_if(is_unknown(state), no_answer);
        case local_fault: return next_if(state == alive || is_undecided, blind);
        case probe_routed: return next_if(state == late, late_reachable);
        case probe_not_routed: return next_if(state == late_reachable, late);
        case sender_full: return next_if(state == no_answer, subscribing);
        case grace_notice: return grace;
        case hung_notice: return hung;
        case died_notice: return dead;
        case goodbye_notice: return left;
    }
    __builtin_unreachable();
}

}  // namespace systole::native
