#pragma once

#include "engine/group/member_set.hpp"
#include "engine/group/name_table.hpp"

namespace systole::group {

/// The group's verdict on one peer.
struct peer_status {
    std::uint8_t suspecting_count = 0;  ///< number of connected voters that suspect the peer
    bool is_failed = false;             ///< the peer is in the agreed view's failed set

    bool operator==(const peer_status&) const = default;
};

/// Each member's vote on each peer, and the failed set. It belongs to one `member` and shares its thread.
///
/// Shared suspicion is the union of the members' suspicions. This is Chandra and Toueg's reduction from weak
/// to strong completeness, except that a vote stays valid until it changes instead of being repeated. Members
/// never relay votes, so one monitor's false suspicion counts as one vote.
class vote_table {
public:
    explicit vote_table(quorum_config config) : config_{config} {}

    /// Applies changes to this member's verdicts.
    void set_own_verdicts(const name_list& own_verdicts);
    [[nodiscard]] verdict get_own_verdict(std::string_view name) const;

    /// These return this member's votes: those changed since the last call, or all. An `alive` vote is sent
    /// only for a peer in the failed set, so healthy peers cause no traffic.
    name_list take_changed_votes() { return std::exchange(unsent_votes_, {}); }
    [[nodiscard]] name_list get_all_votes() const;

    /// Applies changes to the votes of member `from`.
    void record_votes(member_index from, const name_list& votes);
    void clear_votes(member_index from);

    /// Sets the members whose votes count. A change recounts every peer.
    void set_voters(member_set voters);

    /// The pending change holds the additions to and removals from the failed set that have a quorum.
    [[nodiscard]] bool has_pending_change() const noexcept { return !pending_rows_.empty(); }
    [[nodiscard]] name_list make_pending_change();

    /// Returns whether a peer has been added to the pending change since the last call.
    bool take_new_pending_flag() noexcept { return std::exchange(has_new_pending_, false); }

    /// Applies `change` to the failed set.
    void apply_change(const name_list& change);
    [[nodiscard]] name_list get_failed_peers() const;

    /// Returns the change that turns the failed set into `failed_peers`.
    [[nodiscard]] name_list compute_change_to(const name_list& failed_peers) const;

    [[nodiscard]] peer_status get_status(std::string_view name) const;

    /// Calls `visit(name, status, cached_index)` for each peer whose `peer_status` has changed since the last
    /// call, and frees unused rows. `cached_index` is a `std::uint32_t&` that the visitor may set. It starts
    /// at 0, also after a row is freed. `prefetch_entry(name, cached_index)` is called ahead of most visits.
    void drain_changes(auto&& visit, auto&& prefetch_entry) {
        const auto report_change = [&](row& peer) {
            peer.is_dirty = false;
            if (const peer_status status = compute_status(peer);
                std::exchange(peer.last_reported, status) != status)
                visit(std::string_view{peer.name}, status, peer.cached_index);
            if (peer.is_unused()) rows_.erase(peer);
        };
        rows_.for_each(dirty_rows_, report_change, [&](const row& peer) {
            prefetch_entry(std::string_view{peer.name}, peer.cached_index);
        });
        dirty_rows_.clear();
    }

private:
    static constexpr std::uint32_t not_pending = UINT32_MAX;

    struct peer_votes {
        std::uint32_t pending_index = not_pending;  // index in `pending_rows_`
        std::uint32_t cached_index = 0;
        member_set suspect_votes;
        member_set alive_votes;
        verdict own_verdict = verdict::abstain;
        bool is_failed = false;
        bool is_dirty = false;  // the row is in `dirty_rows_`
        peer_status last_reported;

        [[nodiscard]] bool is_unused() const noexcept {
            return own_verdict == verdict::abstain && !is_failed && suspect_votes.empty() &&
                   alive_votes.empty();
        }
        [[nodiscard]] verdict get_vote(member_index member_id) const noexcept {
            if (suspect_votes.contains(member_id)) return verdict::suspect;
            return alive_votes.contains(member_id) ? verdict::alive : verdict::abstain;
        }
        void set_vote(member_index member_id, verdict vote) noexcept {
            suspect_votes.set(member_id, vote == verdict::suspect);
            alive_votes.set(member_id, vote == verdict::alive);
        }
    };
    using row = name_table<peer_votes>::row;
    using row_index = name_table<peer_votes>::row_index;

    [[nodiscard]] peer_status compute_status(const row& peer) const noexcept {
        return {static_cast<std::uint8_t>((peer.suspect_votes & voters_).size()), peer.is_failed};
    }
    /// Updates the own vote and the pending and dirty lists. Call it after every change to `peer`.
    void recount_votes(row& peer);

    quorum_config config_;
    member_set voters_;
    name_table<peer_votes> rows_;
    std::vector<row_index> pending_rows_;
    std::vector<row_index> dirty_rows_;
    name_list unsent_votes_;
    bool has_new_pending_ = false;
};

}  // namespace systole::group
