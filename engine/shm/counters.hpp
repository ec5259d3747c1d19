#pragma once

#include <array>
#include <cassert>
#include <string_view>
#include <variant>

#include "engine/net/datagram.hpp"
#include "engine/shm/fixed_text.hpp"
#include "engine/shm/relaxed.hpp"
#include "engine/shm/verdict.hpp"
#include "engine/time/time.hpp"

namespace systole::shm {

/// One shard's statistics in the segment. The shard's poll thread is the only writer; any thread or process
/// may read. Each field is atomic by itself, so two fields may be from different steps.
///
/// To add a counter, add a field here and a row to `counter_definitions`, and document it in
/// docs/monitoring.md. The metrics, `status --json` and the health log iterate over that table. A new field
/// changes the segment's layout, so it needs a new `layout_version`.
struct alignas(128) shard_counters {
    counter received_count;
    counter heartbeat_count;
    counter sent_count;
    counter send_failure_count;
    counter lost_count;
    counter stall_count;
    relaxed<duration> max_stall_duration;
    counter outage_count;
    counter subscription_count;
    relaxed<bool> is_link_down;
    relaxed<net::timestamp_source> timestamp_source;
    relaxed<bool> has_dead_link;          ///< At least one of several links is down.
    relaxed_words<fixed_text<16>> clock;  ///< The name of the clock source.
    std::array<counter, 48> drop_counts;  ///< Indexed by net::drop_reason, with spare entries.

    /// Indexed by the state that the transition entered.
    std::array<counter, peer_state_names.size()> transition_counts;

    /// The total duration of the steps that did work; for a shard that sleeps, its thread's CPU time.
    relaxed<duration> busy_time;
    relaxed<std::int32_t> core;  ///< Negative for a shard that sleeps, which is not pinned.

    [[nodiscard]] std::string_view get_link_state() const noexcept {
        return is_link_down.get() ? "down" : has_dead_link.get() ? "partly down" : "up";
    }

    void count_drop(net::drop_reason reason) noexcept {
        assert(static_cast<std::size_t>(reason) < net::drop_reason_names.size());
        drop_counts[static_cast<std::size_t>(reason)].add(1);
    }
};

static_assert(net::drop_reason_names.size() <= std::tuple_size_v<decltype(shard_counters::drop_counts)>);

/// How one numeric field of shard_counters is reported.
struct counter_definition {
    using count_field = counter shard_counters::*;
    using duration_field = relaxed<duration> shard_counters::*;

    std::variant<count_field, duration_field> field;
    std::string_view json_key;  ///< A duration is printed in nanoseconds.
    /// Without the prefix `systole_`. A name that ends in `_total` is a Prometheus counter, and any other is
    /// a gauge. A duration is exported in seconds.
    std::string_view metric_name;
    std::string_view help;
    /// For a count_field: the format string of the warning that an increase causes, or empty for no warning.
    /// `{increase}` is the increase since the last warning, and `{max_stall}` is `max_stall_duration`.
    std::string_view warning_format;
};

/// In the order of the fields of `status --json`.
inline constexpr auto counter_definitions = std::to_array<counter_definition>({
    {&shard_counters::busy_time, "busy_ns", "shard_busy_seconds_total", "Time that the shard spent on work."},
    {&shard_counters::outage_count, "faults", "shard_faults_total",
     "Times that the shard was blind for longer than a timeout.",
     "{increase} node fault(s): blind for longer than a timeout; the longest stall so far was {max_stall}"},
    {&shard_counters::stall_count, "stalls", "shard_stalls_total",
     "Pauses of the poll loop longer than a quarter of its shortest interval."},
    {&shard_counters::max_stall_duration, "longest_stall_ns", "shard_longest_stall_seconds",
     "The longest pause of the poll loop."},
    {&shard_counters::received_count, "received", "packets_received_total",
     "Packets of any kind that reached the shard."},
    {&shard_counters::heartbeat_count, "heartbeats", "heartbeats_total", "Heartbeats accepted."},
    {&shard_counters::lost_count, "lost", "packets_lost_total",
     "Packets lost in this host's own receive queue.",
     "{increase} packet(s) lost in this host's own receive queue"},
    {&shard_counters::sent_count, "sent", "packets_sent_total", "Packets sent."},
    {&shard_counters::send_failure_count, "send_failures", "packets_unsent_total",
     "Packets that could not be sent.",
     "{increase} packet(s) could not be sent; check the routes and the firewall"},
    {&shard_counters::subscription_count, "subscriptions", "subscriptions",
     "Heartbeat streams that this node sends to monitors."},
});

}  // namespace systole::shm
