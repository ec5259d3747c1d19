#pragma once

#include <array>
#include <memory>
#include <optional>

#include "engine/group/channel.hpp"
#include "engine/group/consensus.hpp"
#include "engine/group/name_list.hpp"

namespace systole::group {

/// Identifies one continuous history of a member's state file. It is random, so a member that has lost its
/// state does not match its entry in the `voter_set`.
enum class state_id : std::uint64_t { none };

/// For each member index, the state id with which that member may vote.
using voter_set = std::array<state_id, max_members>;

/// The value that one consensus instance decides: the next voters and the change to the failed set.
struct view_change {
    voter_set voters{};
    name_list peers;
};
using proposal = std::shared_ptr<const view_change>;

/// An agreed view without its failed set.
struct view_header {
    epoch_number epoch = 0;
    round_number decision_round = 0;  ///< 0 for the bootstrap view
    voter_set voters{};               ///< the voters of the next epoch's consensus

    bool operator==(const view_header&) const = default;
};

/// The state that a member must store durably before it sends it.
struct member_state {
    state_id id = state_id::none;
    std::uint64_t start_count = 0;
    bool is_awaiting_readmission = false;  ///< an operator has requested its readmission
    epoch_number epoch_floor = 0;          ///< a group that it bootstraps starts above this epoch
    view_header view;
    estimate<proposal> next_estimate{.round = 1};

    [[nodiscard]] bool is_voter_in(const voter_set& voters, member_index member_id) const noexcept {
        return id != state_id::none && voters[member_id] == id;
    }
    bool operator==(const member_state&) const = default;
};

/// One record of durable state.
struct state_record {
    std::uint64_t owner_digest = 0;  ///< digest of the member's name and its member list
    member_state state;
    name_list failed_peers;  ///< changes to the failed set since the previous record
};

/// The content of the state file at start-up: all records merged, an error, or neither if there is no file.
struct recovered_state {
    std::optional<state_record> record;
    std::string error;
};

/// The only message type that members exchange.
struct message {
    message_header header;
    std::uint64_t member_list_digest = 0;  ///< must be equal on all members
    member_state state;
    voter_set unjoined_members{};           ///< for bootstrap: the unjoined members connected to the sender
    name_list votes;                        ///< the sender's changed votes, or all of them in a snapshot
    std::optional<name_list> failed_peers;  ///< the sender's failed set, if the receiver is behind
};

}  // namespace systole::group
