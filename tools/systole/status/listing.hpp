#pragma once

#include <functional>
#include <limits>

#include "client/table_scan.hpp"
#include "engine/shm/name_index.hpp"

// Filtering and sorting of a node's peers, for `status` and `top`.
namespace systole {

/// A snapshot of one peer.
struct peer_row {
    shm::slot_id slot;
    shm::peer_label label;
    client::reading reading;
    instant state_change_time;  ///< When the peer entered `reading.state`.

    [[nodiscard]] std::string_view get_name() const noexcept { return label.name.view(); }
};

/// Returns nullopt if `slot` has no listed peer with a valid name.
std::optional<peer_row> read_row(const shm::segment& segment, shm::slot_id slot) noexcept;

/// Returns the index of `state` in the order from alive (0) to dead.
inline int get_severity(peer_state state) noexcept {
    const auto& states = client::state_counts::display_order;
    return static_cast<int>(std::ranges::find(states, state) - states.begin());
}

/// Returns the level, or 0 if a damaged segment makes it NaN or infinite, which sorting and JSON cannot
/// handle.
inline double get_finite_level(const client::reading& peer) noexcept {
    const double level = peer.get_level();
    return std::isfinite(level) ? level : 0;
}

/// `name` is ascending, and the others are descending: most severe, highest or most recent first. Ties are in
/// slot order.
enum class peer_order : std::uint8_t { worst, name, level, silence, since, transitions };

inline constexpr auto peer_order_names =
    std::to_array<std::string_view>({"worst", "name", "level", "silence", "since", "transitions"});

struct peer_query {
    static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

    client::name_patterns names;     ///< Empty matches every name.
    std::vector<peer_state> states;  ///< Empty matches every state.
    peer_order order = peer_order::worst;
    bool is_reversed = false;
    std::size_t limit = unlimited;
};

struct peer_totals {
    client::state_counts state_counts;  ///< Of all peers, whether or not they match.
    std::size_t match_count = 0;
};

/// Calls `visit` for the first `query.limit` matches in slot order, in constant memory. Ignores
/// `query.order`.
peer_totals stream_peers(const shm::segment& segment, const peer_query& query,
                         const std::function<void(const peer_row&)>& visit);

struct peer_listing : peer_totals {
    std::vector<peer_row> rows;
};

/// Returns the first `query.limit` matches in `query.order`. Takes one pass over the table and O(limit)
/// memory.
peer_listing list_peers(const shm::segment& segment, const peer_query& query);

}  // namespace systole
