#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// The values are those of the C ABI and of shared memory, so new ones go at the end.
namespace systole {

enum class peer_state : std::uint8_t { unknown, alive, late, suspect, dead, left };

inline constexpr auto peer_state_names =
    std::to_array<std::string_view>({"unknown", "alive", "late", "suspect", "dead", "left"});

/// Whether `state` is a failure verdict. A peer that has `left` stopped cleanly, so it has not failed.
constexpr bool is_failed(peer_state state) noexcept {
    return state == peer_state::suspect || state == peer_state::dead;
}

/// Whether the peer is taken to be down, for any cause.
constexpr bool is_failed_or_left(peer_state state) noexcept {
    return is_failed(state) || state == peer_state::left;
}

/// Whether the peer's host has reported that it ended, cleanly or not. Unlike `suspect`, this is certain.
constexpr bool is_terminated(peer_state state) noexcept {
    return state == peer_state::dead || state == peer_state::left;
}

/// Why a peer is in its state.
enum class state_reason : std::uint8_t {
    starting,
    heartbeat,
    restarted,
    overdue,
    timeout,
    no_answer,
    goodbye,
    blind,
    engine_stale,
    engine_stopped,
    removed,
    signalled_down,
    exited,
    hung,
    grace,
};

inline constexpr auto state_reason_names = std::to_array<std::string_view>(
    {"starting", "heartbeat", "restarted", "overdue", "timeout", "no_answer", "goodbye", "blind",
     "engine_stale", "engine_stopped", "removed", "signalled_down", "exited", "hung", "grace"});

/// Whether `state` and `reason` are in range. They are unless read from a damaged segment.
constexpr bool is_valid_state(peer_state state, state_reason reason) noexcept {
    return static_cast<std::size_t>(state) < peer_state_names.size() &&
           static_cast<std::size_t>(reason) < state_reason_names.size();
}

/// Returns `names[value]`, or "invalid" if `value` is out of range, as it may be in a damaged segment.
template <class Enum, std::size_t Count>
constexpr std::string_view lookup_name(const std::array<std::string_view, Count>& names,
                                       Enum value) noexcept {
    return static_cast<std::size_t>(value) < Count ? names[static_cast<std::size_t>(value)] : "invalid";
}

constexpr std::string_view get_name(peer_state state) noexcept {
    return lookup_name(peer_state_names, state);
}
constexpr std::string_view get_name(state_reason reason) noexcept {
    return lookup_name(state_reason_names, reason);
}

}  // namespace systole
