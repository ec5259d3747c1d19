#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/shm/layout.hpp"

namespace systole::trace {

/// Formats the entries of each shard's arrival ring as CSV rows. It only reads the segment, so the engine
/// never waits for it, and overwrites entries that it reads too late. Not thread-safe.
class recorder {
public:
    static constexpr std::string_view csv_header =
        "peer,incarnation,seq,arrival_ns,interval_ns,blind_ns,mark\n";

    /// Starts at the current head of each ring. An empty `names` selects all peers. `segment` must stay
    /// mapped.
    recorder(const shm::segment& segment, const std::vector<std::string>& names);

    /// Appends to `csv` a row for each arrival since the last call.
    void drain_arrivals(std::string& csv);

    [[nodiscard]] std::uint64_t get_recorded_count() const noexcept { return recorded_count_; }

    /// The number of ring entries overwritten before they were read, including those of unselected peers.
    [[nodiscard]] std::uint64_t get_missed_count() const noexcept { return missed_count_; }

private:
    struct recorded_peer {
        std::uint32_t generation = 0;
        std::string name;  ///< empty if the peer is not selected
        std::uint64_t next_heartbeat_index = 0;
        std::uint64_t sequence = 0;
        instant last_arrival_time;
    };

    void write_row(const shm::arrival& tap_entry, std::string& csv);

    shm::segment segment_;
    std::set<std::string, std::less<>> names_;
    std::vector<std::uint64_t> cursors_;
    std::unordered_map<std::uint32_t, recorded_peer> peers_;
    std::uint64_t recorded_count_ = 0;
    std::uint64_t missed_count_ = 0;
};

}  // namespace systole::trace
