#pragma once

#include <array>
#include <vector>

#include "engine/shm/layout.hpp"
#include "tools/systoled/telemetry/rate_limiter.hpp"

namespace systole {

/// Logs on behalf of the poll threads, which must not log: stalls, changes of link state, and increases of
/// the counters that indicate a local fault or a misconfiguration. Each counter of each shard causes at most
/// one warning a minute. Used on the reporter thread only.
class health_log {
public:
    /// The memory of `segment` must outlive this object.
    explicit health_log(const shm::segment& segment) : segment_{segment}, shards_(segment.shards.size()) {}

    /// Logs what has changed since it was last logged.
    void poll(instant now);

private:
    struct counter_state {
        std::uint64_t last_logged_value = 0;
        rate_limiter limiter{1min};
    };

    struct shard_state {
        std::array<counter_state, shm::counter_definitions.size()> counters;
        std::array<counter_state, net::drop_reason_names.size()> drop_counters;
        std::string_view link_state = "up";
        bool is_stalled = false;
    };

    void log_counter_increases(std::size_t shard_index, instant now);
    void log_state_changes(std::size_t shard_index, instant now);

    shm::segment segment_;
    std::vector<shard_state> shards_;
};

}  // namespace systole
