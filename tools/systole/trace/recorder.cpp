#include "tools/systole/trace/recorder.hpp"

#include <fmt/compile.h>

#include <cassert>
#include <utility>

#include "engine/shm/name_index.hpp"

namespace systole::trace {

recorder::recorder(const shm::segment& segment, const std::vector<std::string>& names)
    : segment_{segment}, names_{names.begin(), names.end()} {
    for (const shm::shard_block& shard : segment.shards) cursors_.push_back(shard.tap.arrivals.get_head());
}

void recorder::drain_arrivals(std::string& csv) {
    for (std::size_t index = 0; index < cursors_.size(); ++index) {
        const auto& ring = segment_.shards[index].tap.arrivals;
        std::uint64_t& cursor = cursors_[index];
        shm::arrival tap_entry;
        for (const std::uint64_t head_position = ring.get_head(); cursor < head_position;) {
            const std::uint64_t previous_cursor = cursor;
            const shm::ring_result result = ring.read(cursor, tap_entry);
            if (result == shm::ring_result::empty) break;
            if (result == shm::ring_result::overrun) {
                missed_count_ += cursor - previous_cursor;
            } else if (tap_entry.slot < segment_.geometry.get_slot_count()) {
                write_row(tap_entry, csv);
            }
        }
    }
}

void recorder::write_row(const shm::arrival& tap_entry, std::string& csv) {
    assert(tap_entry.slot < segment_.geometry.get_slot_count());
    recorded_peer& peer = peers_[tap_entry.slot];
    if (peer.generation != tap_entry.generation) {
        const auto label = read_label(segment_, shm::slot_id{tap_entry.slot});
        if (!label || label->generation != tap_entry.generation) return;
        // A valid peer name has no character that needs CSV quoting.
        const std::string_view name = label->name.view();
        const bool is_selected = net::is_peer_name(name) && (names_.empty() || names_.contains(name));
        peer = {tap_entry.generation, is_selected ? std::string{name} : "", tap_entry.heartbeat_index};
    }
    if (peer.name.empty()) return;

    static constexpr auto mark_names = std::to_array<std::string_view>({"", "start", "blind", "offbeat"});
    const std::uint64_t skipped_count =
        tap_entry.heartbeat_index - std::exchange(peer.next_heartbeat_index, tap_entry.heartbeat_index + 1);
    const bool is_stream_start = tap_entry.mark == shm::arrival_mark::start;
    peer.sequence =
        is_stream_start ? 0 : peer.sequence + skipped_count + std::max(tap_entry.sequence_delta, 1U);
    // As in the engine, a timestamp that goes backwards gives a gap of zero.
    peer.last_arrival_time = std::max(peer.last_arrival_time, tap_entry.time);
    std::array<char, 256> row;
    csv.append(
        row.data(),
        fmt::format_to(
            row.data(), FMT_COMPILE("{},{},{},{},{},{},{}\n"), peer.name, tap_entry.incarnation,
            peer.sequence, to_nanoseconds(peer.last_arrival_time), tap_entry.announced_interval.count(),
            tap_entry.unobserved_time.count(),
            skipped_count > 0 && !is_stream_start ? "missed" : lookup_name(mark_names, tap_entry.mark)));
    ++recorded_count_;
}

}  // namespace systole::trace
