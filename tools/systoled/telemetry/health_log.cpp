#include "tools/systoled/telemetry/health_log.hpp"

#include <spdlog/spdlog.h>

#include <utility>

#include "client/reading.hpp"
#include "engine/time/duration_text.hpp"

namespace systole {
namespace {

/// The drop reasons that indicate a misconfiguration, each with a format like
/// counter_definition::warning_format.
constexpr auto drop_warning_formats = std::to_array<std::pair<net::drop_reason, std::string_view>>({
    {net::drop_reason::bad_mac,
     "dropped {increase} packet(s): authentication failed; check that all nodes have the same key"},
    {net::drop_reason::unknown_name,
     "dropped {increase} request(s): no such node or service name here; check the monitors' peer names"},
    {net::drop_reason::bad_ttl,
     "dropped {increase} BFD packet(s): TTL below the session's minimum; a routed neighbour needs "
     "`multihop`"},
    {net::drop_reason::no_room,
     "dropped {increase} request(s): the subscription table, transmit queue or discovery queue is full"},
});

}  // namespace

void health_log::poll(instant now) {
    for (std::size_t shard_index = 0; shard_index < shards_.size(); ++shard_index) {
        log_counter_increases(shard_index, now);
        log_state_changes(shard_index, now);
    }
}

void health_log::log_counter_increases(std::size_t shard_index, instant now) {
    const shm::shard_counters& counters = segment_.shards[shard_index].counters;
    shard_state& last_reported = shards_[shard_index];
    const auto warn_on_increase = [&](counter_state& state, const shm::counter& counter,
                                      std::string_view format) {
        const std::uint64_t value = counter.get();
        if (value == state.last_logged_value || !state.limiter.try_acquire(now)) return;
        const std::uint64_t increase = value - std::exchange(state.last_logged_value, value);
        const std::string max_stall = to_text(counters.max_stall_duration.get());
        spdlog::warn("shard {}: {}", shard_index,
                     fmt::format(fmt::runtime(format), fmt::arg("increase", increase),
                                 fmt::arg("max_stall", max_stall)));
    };
    for (std::size_t index = 0; index < shm::counter_definitions.size(); ++index) {
        const shm::counter_definition& definition = shm::counter_definitions[index];
        if (definition.warning_format.empty()) continue;
        const auto field = std::get<shm::counter_definition::count_field>(definition.field);
        warn_on_increase(last_reported.counters[index], counters.*field, definition.warning_format);
    }
    for (const auto& [reason, format] : drop_warning_formats) {
        const auto index = static_cast<std::size_t>(reason);
        warn_on_increase(last_reported.drop_counters[index], counters.drop_counts[index], format);
    }
}

void health_log::log_state_changes(std::size_t shard_index, instant now) {
    const shm::shard_block& shard = segment_.shards[shard_index];
    shard_state& last_reported = shards_[shard_index];
    const bool is_stalled = client::get_engine_state(segment_, shard, now) == client::engine_state::stale;
    if (is_stalled != std::exchange(last_reported.is_stalled, is_stalled)) {
        is_stalled
            ? spdlog::error("shard {}: the poll loop has stalled, so its peers read as unknown", shard_index)
            : spdlog::info("shard {}: the poll loop has resumed", shard_index);
    }
    const std::string_view link_state = shard.counters.get_link_state();
    if (link_state != std::exchange(last_reported.link_state, link_state))
        spdlog::log(link_state == "up" ? spdlog::level::info : spdlog::level::warn,
                    "shard {}: the link is {}", shard_index, link_state);
}

}  // namespace systole
