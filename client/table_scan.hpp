#pragma once

#include <fnmatch.h>

#include <numeric>
#include <string>
#include <vector>

#include "client/group_view.hpp"
#include "client/reading.hpp"

// Scans of all of a node's peers, for the reporting tools.
namespace systole::client {

/// Calls `visit(slot, reading)` for each occupied slot of `segment`. It reads one cache line per slot.
void for_each_reading(const shm::segment& segment, const auto& visit) {
    constexpr std::uint32_t slots_per_clock_read = 64;
    instant now;
    for (std::uint32_t index = 0; index < segment.records.size(); ++index) {
        if (index % slots_per_clock_read == 0) now = monotonic_now();
        const shm::slot_id slot{index};
        if (segment.get_record(slot).generation.get() != 0) visit(slot, read_peer(segment, slot, now));
    }
}

/// The number of peers in each state.
struct state_counts {
    std::array<std::size_t, peer_state_names.size()> counts{};

    /// An out-of-range `state`, from a corrupt segment, counts as `unknown`.
    std::size_t& operator[](peer_state state) noexcept { return counts[get_index(state)]; }
    std::size_t operator[](peer_state state) const noexcept { return counts[get_index(state)]; }
    [[nodiscard]] std::size_t get_total() const noexcept { return std::reduce(counts.begin(), counts.end()); }

    /// Returns text such as "98 alive, 2 suspect".
    [[nodiscard]] std::string to_text() const {
        std::string text;
        for (const peer_state state : display_order) {
            if ((*this)[state] == 0) continue;
            text += (text.empty() ? "" : ", ") + std::to_string((*this)[state]) + ' ';
            text += get_name(state);
        }
        return text.empty() ? "no peers" : text;
    }

    static constexpr std::array display_order{peer_state::alive, peer_state::left,    peer_state::unknown,
                                              peer_state::late,  peer_state::suspect, peer_state::dead};

private:
    static std::size_t get_index(peer_state state) noexcept {
        return static_cast<std::size_t>(state) < peer_state_names.size() ? static_cast<std::size_t>(state)
                                                                         : 0;
    }
};

static_assert(state_counts::display_order.size() == peer_state_names.size());

/// A set of fnmatch patterns for peer names. `*` also matches the slash in a service's name.
class name_patterns {
public:
    void add(std::string pattern) {
        const std::size_t prefix_length = std::min(pattern.find_first_of(wildcards), pattern.size());
        patterns_.push_back({std::move(pattern), prefix_length});
    }

    [[nodiscard]] bool empty() const noexcept { return patterns_.empty(); }

    /// Returns whether any pattern matches `name`. A name that is not null-terminated matches none.
    [[nodiscard]] bool has_match(const shm::name_text& name) const noexcept {
        return std::ranges::any_of(patterns_, [&](const pattern& entry) {
            return name.view().starts_with(std::string_view{entry.text}.substr(0, entry.prefix_length)) &&
                   name.characters.back() == '\0' &&
                   fnmatch(entry.text.c_str(), name.characters.data(), 0) == 0;
        });
    }

    static bool has_wildcard(std::string_view text) noexcept {
        return text.find_first_of(wildcards) != std::string_view::npos;
    }

private:
    static constexpr std::string_view wildcards = "*?[\\";

    struct pattern {
        std::string text;
        std::size_t
            prefix_length;  // length of the literal prefix; comparing it first avoids most fnmatch calls
    };

    std::vector<pattern> patterns_;
};

struct group_counts {
    std::size_t failed_count = 0;
    std::size_t suspected_count = 0;  ///< peers that at least one member suspects
};

inline group_counts count_group_verdicts(const shm::view_table& views) {
    group_counts counts;
    views.for_each([&](const shm::view_entry& entry) {
        const shared_verdict verdict = get_latest_verdict(&entry);
        counts.failed_count += verdict.is_failed;
        counts.suspected_count += verdict.suspecting_count > 0;
    });
    return counts;
}

/// Returns whether `shard` has been blind at `now` for longer than its `max_blind_time`.
inline bool is_blind(const shm::shard_block& shard, instant now) noexcept {
    return now - shard.progress.last_healthy_time.get() > shard.progress.max_blind_time.get();
}

}  // namespace systole::client
