#include "tools/systole/status/listing.hpp"

#include <cassert>
#include <cstring>

namespace systole {
namespace {

/// Peers with a greater key are listed first.
using sort_key = std::pair<int, double>;

/// `get_state_change_time` is a callback because it reads a second cache line, which most peers do not need.
sort_key compute_sort_key(const peer_query& query, const client::reading& peer,
                          const auto& get_state_change_time) noexcept {
    const auto get_recency = [&] { return to_real(get_state_change_time().time_since_epoch()); };
    const auto default_key = [&]() -> sort_key {
        switch (query.order) {
            case peer_order::worst:
                // The level of an alive peer only reflects the time since its last heartbeat. The time of its
                // last transition is more informative, and keeps the order stable.
                if (peer.state == peer_state::alive)
                    return {0, peer.transition_count > 1 ? get_recency() : 0};
                return {get_severity(peer.state), get_finite_level(peer)};
            case peer_order::level: return {0, get_finite_level(peer)};
            case peer_order::silence: return {0, to_real(peer.silence)};
            case peer_order::since: return {0, get_recency()};
            case peer_order::transitions: return {0, peer.transition_count};
            default: return {};
        }
    }();
    return query.is_reversed ? sort_key{-default_key.first, -default_key.second} : default_key;
}

bool is_state_selected(const peer_query& query, peer_state state) noexcept {
    return query.states.empty() || std::ranges::count(query.states, state) > 0;
}

/// Counts all peers and all matches of `query`. A match is read in full and passed to `visit` only if
/// `should_visit` accepts it.
peer_totals scan_peers(const shm::segment& segment, const peer_query& query, const auto& should_visit,
                       const auto& visit) {
    peer_totals totals;
    client::for_each_reading(segment, [&](shm::slot_id slot, const client::reading& peer) {
        const auto is_name_selected = [&] {
            const auto label = read_label(segment, slot);
            return label && query.names.has_match(label->name);
        };
        peer_state state = peer.state;
        bool is_match = is_state_selected(query, state) && (query.names.empty() || is_name_selected());
        if (is_match && should_visit(slot, peer)) {
            const auto row = read_row(segment, slot);
            if (!row) return;
            state = row->reading.state;
            is_match = is_state_selected(query, state);
            if (is_match) visit(*row);
        }
        ++totals.state_counts[state];
        totals.match_count += is_match;
    });
    return totals;
}

}  // namespace

std::optional<peer_row> read_row(const shm::segment& segment, shm::slot_id slot) noexcept {
    const auto label = read_label(segment, slot);
    if (!label || !label->is_listed || !net::is_peer_name(label->name.view())) return std::nullopt;
    const instant now = monotonic_now();
    peer_row row{slot, *label};
    row.reading = client::read_peer(segment, slot, now, [&] {
        row.state_change_time = segment.get_detail(slot).last_transition_time.get();
    });
    if (row.reading.generation != label->generation)
        return peer_row{slot, *label, {.reason = state_reason::starting}, now};
    if (row.reading.state != row.reading.recorded_state) {
        row.state_change_time =
            row.reading.state == peer_state::late
                ? row.reading.last_rx_time + shm::to_duration(row.reading.late_after)
                : std::max(row.state_change_time, segment.get_shard(slot).progress.last_healthy_time.get());
    }
    return row;
}

peer_totals stream_peers(const shm::segment& segment, const peer_query& query,
                         const std::function<void(const peer_row&)>& visit) {
    std::size_t remaining_count = query.limit;
    return scan_peers(
        segment, query, [&](shm::slot_id, const client::reading&) { return remaining_count > 0; },
        [&](const peer_row& row) {
            --remaining_count;
            visit(row);
        });
}

peer_listing list_peers(const shm::segment& segment, const peer_query& query) {
    struct entry {
        sort_key key;
        shm::slot_id slot;
        std::uint32_t row_index;
    };
    const bool is_sorted_by_name = query.order == peer_order::name;
    std::vector<peer_row> rows;
    rows.reserve(std::min(query.limit, segment.records.size()) + 1);
    const auto is_ordered_before = [&](const entry& lhs, const entry& rhs) {
        if (is_sorted_by_name) {  // compares numbers by value: p-9 before p-10
            const int difference = strverscmp(rows[lhs.row_index].label.name.characters.data(),
                                              rows[rhs.row_index].label.name.characters.data());
            return query.is_reversed ? difference > 0 : difference < 0;
        }
        return lhs.key != rhs.key ? lhs.key > rhs.key : lhs.slot < rhs.slot;
    };

    // At `query.limit` entries this becomes a heap whose top is the entry that sorts last. `rows` then has
    // one spare element, at `free_row_index`, for the next candidate.
    std::vector<entry> selected_entries;
    std::uint32_t free_row_index = 0;
    const auto can_be_selected = [&](shm::slot_id slot, const client::reading& peer) {
        if (selected_entries.size() < query.limit) return true;
        const auto get_state_change_time = [&] {
            return segment.get_detail(slot).last_transition_time.get();
        };
        return !selected_entries.empty() &&
               (is_sorted_by_name ||
                compute_sort_key(query, peer, get_state_change_time) > selected_entries.front().key);
    };
    const peer_totals totals = scan_peers(segment, query, can_be_selected, [&](const peer_row& row) {
        assert(query.limit > 0 && free_row_index <= rows.size());
        (free_row_index < rows.size() ? rows[free_row_index] : rows.emplace_back()) = row;
        rows[free_row_index].label.name.characters.back() = '\0';
        const entry candidate{compute_sort_key(query, row.reading, [&] { return row.state_change_time; }),
                              row.slot, free_row_index};
        if (selected_entries.size() < query.limit) {
            selected_entries.push_back(candidate);
            ++free_row_index;
            if (selected_entries.size() == query.limit)
                std::ranges::make_heap(selected_entries, is_ordered_before);
        } else if (is_ordered_before(candidate, selected_entries.front())) {
            std::ranges::pop_heap(selected_entries, is_ordered_before);
            free_row_index = std::exchange(selected_entries.back(), candidate).row_index;
            std::ranges::push_heap(selected_entries, is_ordered_before);
        }
    });

    std::ranges::sort(selected_entries, is_ordered_before);
    peer_listing listing{totals};
    listing.rows.reserve(selected_entries.size());
    for (const entry& selected_entry : selected_entries)
        listing.rows.push_back(rows[selected_entry.row_index]);
    return listing;
}

}  // namespace systole
