#pragma once

#include <fmt/format.h>

#include "engine/protocols/bfd/status_reader.hpp"
#include "engine/time/duration_text.hpp"

// Text and JSON output of a BFD session, for `status` and `top`.
namespace systole {

inline std::string_view get_name(bfd::state state) noexcept { return lookup_name(bfd::state_names, state); }

inline std::string_view get_name(bfd::diagnostic reason) noexcept {
    const auto& names = bfd::diagnostic_names;
    return static_cast<std::size_t>(reason) < names.size() ? lookup_name(names, reason) : "reserved";
}

inline std::string to_json_text(const bfd::session_parameters& parameters) {
    return fmt::format(
        R"({{"state":"{}","diagnostic":"{}","discriminator":{},"desired_send_ns":{},"required_receive_ns":{},"multiplier":{},"demand":{}}})",
        get_name(parameters.state), get_name(parameters.diagnostic), parameters.discriminator,
        duration{parameters.desired_min_tx_interval}.count(),
        duration{parameters.required_min_rx_interval}.count(), parameters.detect_multiplier,
        parameters.is_demand_mode);
}

inline std::string to_json_text(const bfd_status& session) {
    return fmt::format(
        R"({{"state":"{}","send_interval_ns":{},"receive_interval_ns":{},"detection_time_ns":{},"longest_gap_ns":{},"flaps":{},"last_down":"{}","local_address":"{}","multihop":{},"passive":{},"auth":"{}","local":{},"remote":{}}})",
        get_name(session.local.state), session.tx_interval.count(), session.rx_interval.count(),
        session.detection_time.count(), session.max_rx_gap.count(), session.flap_count,
        get_name(session.last_down_diagnostic), to_text(session.local_address), session.is_multihop,
        session.is_passive, lookup_name(bfd::auth_type_names, session.auth), to_json_text(session.local),
        to_json_text(session.remote));
}

inline constexpr auto session_row_format = "{:{}}  {:10}  {:10}  {:>8}  {:>8}  {:>9}  {:>5}  {}\n";

inline void print_session_heading(std::size_t name_width) {
    fmt::print("\n");
    fmt::print(session_row_format, "BFD", name_width, "HERE", "THERE", "SEND", "RECEIVE", "DETECTION",
               "FLAPS", "LAST DOWN");
}

inline void print_session(std::string_view name, std::size_t name_width, const bfd_status& session) {
    const bool has_remote_state = session.remote.discriminator != 0;
    std::string down_reason{get_name(session.last_down_diagnostic)};
    if (session.remote.diagnostic != bfd::diagnostic::none)
        down_reason += fmt::format(" (there: {})", get_name(session.remote.diagnostic));
    fmt::print(session_row_format, name, name_width, get_name(session.local.state),
               has_remote_state ? get_name(session.remote.state) : "-", to_text(session.tx_interval),
               has_remote_state ? to_text(session.rx_interval) : "-",
               has_remote_state ? to_text(session.detection_time) : "-", session.flap_count, down_reason);
}

}  // namespace systole
