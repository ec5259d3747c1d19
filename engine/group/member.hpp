#pragma once

#include <functional>
#include <vector>

#include "engine/group/state.hpp"
#include "engine/group/timing.hpp"
#include "engine/group/vote_table.hpp"

namespace systole::group {

/// Whether a member votes, and if not, why.
enum class role : std::uint8_t {
    voting,
    bootstrapping,         ///< it has empty state, and waits until all members are connected with empty state
    excluded,              ///< the view has another state id for it, because it lost its state
    damaged,               ///< its state file is corrupt
    foreign_state,         ///< its state file belongs to another member or member list
    awaiting_readmission,  ///< it has requested readmission
};

/// One monitor's part in a group: it turns all members' verdicts into a sequence of agreed views.
///
/// A view is an epoch, a set of failed peers and a set of voters. Each epoch is one `consensus` instance
/// among the voters of the previous view, and decides a `view_change`. The coordinator proposes to add or
/// remove the peers for which `vote_table` counts a quorum of votes. It is also the leader.
///
/// Members exchange one message type, which carries the sender's `member_state` and its changed votes. It is
/// sent on every change and every `keepalive_interval`; a `channel` detects gaps and requests a snapshot. A
/// member is connected, and its votes count, for `lease_duration` after the local time that it last echoed.
/// The view is stale unless a quorum has confirmed within `lease_duration` that it has no later one.
///
/// Safety requires that a voter never forgets an adopted proposal. So the view names each voter by a random
/// `state_id` that is stored with its state. A member that loses its state gets a new id and cannot vote
/// until an operator readmits it. The first view needs all members to be connected with empty state.
///
/// The class does no I/O and reads no clock. Only one thread at a time may use it, in this order:
///
///  1. Pass the inputs: `set_own_verdicts`, `receive` and `request_readmission`.
///  2. Call `step`, and store its `record_to_store` durably.
///  3. Send its `messages_to_send`.
///  4. Publish the view. Between an input and the end of step 2, the getters may return state that is not
///     yet durable, which must not be published.
class member {
public:
    using random_generator = std::function<std::uint64_t()>;

    /// `names` is the sorted member list, of `config.member_count` names. `recovered` is the content of the
    /// state file. `random` generates the run id and state ids, which must be unique across restarts.
    member(std::vector<std::string> names, quorum_config config, const recovered_state& recovered,
           random_generator random, instant now);

    /// Applies changes to this monitor's verdicts. Its verdict on itself always stays `alive`.
    void set_own_verdicts(const name_list& own_verdicts);

    /// Processes a message from member `from`, unless it is out of sequence or for another member list.
    void receive(member_index from, message received, instant now);

    /// Gives up this member's state id and asks the others to admit a new one. If the group bootstraps again,
    /// its epochs exceed `min_epoch_exclusive`. Returns false, with no effect, if the member is voting and
    /// that argument is absent.
    bool request_readmission(std::optional<epoch_number> min_epoch_exclusive = {});

    struct output {
        std::optional<state_record> record_to_store;
        std::vector<std::pair<member_index, std::string>> messages_to_send;
        instant next_step_time;  ///< latest time for the next `step`
    };

    /// Advances the timers and the consensus to `now`. Call it after inputs, and by `next_step_time`.
    output step(instant now);

    /// Returns the whole durable state as one record.
    [[nodiscard]] state_record make_snapshot() const {
        return {owner_digest_, get_state(), votes_.get_failed_peers()};
    }

    [[nodiscard]] epoch_number get_epoch() const noexcept { return state_.view.epoch; }
    [[nodiscard]] round_number get_round() const noexcept { return consensus_.get_own_estimate().round; }

    /// Returns the time at which the view becomes stale. This member knows every view that was decided at
    /// least `lease_duration` before that time.
    [[nodiscard]] instant get_lease_deadline() const noexcept;

    /// Returns the eventual leader (Omega), or nullopt if this member is not a voter. It is a hint, not a
    /// lock: members may temporarily name different leaders.
    [[nodiscard]] std::optional<member_index> get_leader() const noexcept;

    [[nodiscard]] group::role get_role() const noexcept;
    [[nodiscard]] member_set get_connected_members() const noexcept { return connected_members_; }
    [[nodiscard]] member_set get_connected_voters() const noexcept;
    /// Returns the members whose last message had a different member list.
    [[nodiscard]] member_set get_mismatched_members() const noexcept { return mismatched_members_; }

    [[nodiscard]] const vote_table& get_votes() const noexcept { return votes_; }
    /// See `vote_table::drain_changes`.
    void drain_changes(auto&& visit, auto&& prefetch_entry) { votes_.drain_changes(visit, prefetch_entry); }

private:
    struct remote_member {
        channel connection;
        member_state state;
        voter_set unjoined_members{};  // the unjoined members that it last reported
        // The last local time at which this member was known to have no view later than the local one.
        instant confirmation_time = instant::min();
    };

    [[nodiscard]] member_state get_state() const;
    [[nodiscard]] const member_state& get_member_state(member_index member_id) const noexcept;
    /// Whether both this member and `member_id` are voters in the local view.
    [[nodiscard]] bool is_voter(member_index member_id) const noexcept;
    /// Whether `member_id` has a state id but is no voter in its own view: it is new or awaits readmission.
    [[nodiscard]] bool is_unjoined(member_index member_id) const noexcept;
    /// Whether `member_id` has a view that this member should install.
    [[nodiscard]] bool is_ahead(member_index member_id) const noexcept;
    /// Whether `member_id` should install this member's view.
    [[nodiscard]] bool is_behind(member_index member_id) const noexcept;
    [[nodiscard]] voter_set get_unjoined_members() const noexcept;
    [[nodiscard]] voter_set compute_next_voters() const noexcept;
    [[nodiscard]] bool has_pending_work() const noexcept;
    [[nodiscard]] instant get_batch_deadline() const noexcept;

    void try_bootstrap();
    void install_view(view_header view, const name_list& failed_set_change, instant now);
    void process_estimate(member_index from);
    void apply_decisions(instant now);
    void run_round(instant now);
    void send_state(output& out, const member_state& current_state, instant now);

    std::vector<std::string> names_;
    quorum_config config_;
    random_generator random_;
    std::uint64_t member_list_digest_;
    std::uint64_t owner_digest_;
    std::optional<group::role> state_error_;

    member_state state_;  // except `next_estimate`, which `consensus_` holds
    vote_table votes_;
    consensus<proposal> consensus_;
    round_timer round_timer_;
    std::vector<remote_member> remote_members_;
    member_set connected_members_;
    member_set mismatched_members_;

    /// The empty failed set of a bootstrap view was not voted on, so the view is stale until it matches the
    /// votes. Otherwise a group that bootstraps again would briefly report every failed peer as running.
    bool is_provisional_ = false;

    member_state stored_state_;
    name_list unstored_changes_;
    member_state last_sent_state_;
    voter_set last_sent_unjoined_members_{};
    round_number timer_round_ = 0;  // the round that `round_timer_` is timing
    instant next_keepalive_time_;
    instant last_decision_time_ = instant::min();
    instant last_pending_change_time_ = instant::min();
};

}  // namespace systole::group
