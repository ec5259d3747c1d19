#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <map>
#include <optional>
#include <vector>

#include "engine/group/member_set.hpp"

namespace systole::group {

/// Chandra and Toueg's consensus for detector class S. It needs no quorum and tolerates the crash of all
/// processes but one. It requires reliable links, no restarts, and a correct process that is never suspected.
///
/// No timeout-based detector guarantees that, and two processes that suspect each other decide different
/// values. So the daemon never runs it.
template <class Value>
class strong_consensus {
public:
    using proposals = std::array<std::optional<Value>, max_members>;

    /// The last round's message carries all known proposals. Earlier ones carry only those newly learned.
    struct message {
        round_number round = 0;
        proposals values;
    };

    strong_consensus(quorum_config config, Value proposal) : config_{config} {
        assert(config.is_valid());
        known_proposals_[config.self_index] = new_proposals_[config.self_index] = proposal;
    }

    [[nodiscard]] const std::optional<Value>& get_decision() const noexcept { return decision_; }

    void receive(member_index from, const message& received) {
        assert(from < config_.member_count);
        received_proposals_[received.round][from] = received.values;
    }

    /// Completes each round for which all members outside `suspected_members` have been received. Returns
    /// the messages to send to all other members.
    std::vector<message> advance_rounds(member_set suspected_members) {
        std::vector<message> messages;
        while (!decision_ && (round_ == 0 || finish_round(suspected_members))) {
            if (round_ == config_.member_count) {
                const auto first_proposal =
                    std::ranges::find_if(known_proposals_, &std::optional<Value>::has_value);
                if (first_proposal != known_proposals_.end()) decision_ = *first_proposal;
                break;
            }
            ++round_;
            messages.push_back({round_, round_ == config_.member_count ? known_proposals_ : new_proposals_});
            receive(config_.self_index, messages.back());
            new_proposals_ = {};
        }
        return messages;
    }

private:
    bool finish_round(member_set suspected_members) {
        const auto& received = received_proposals_[round_];
        for (member_index member_id = 0; member_id < config_.member_count; ++member_id)
            if (!received.contains(member_id) && !suspected_members.contains(member_id)) return false;
        for (const auto& [from, values] : received) {
            for (member_index proposer_id = 0; proposer_id < config_.member_count; ++proposer_id) {
                // The intersection of the received sets is the set of the never-suspected process.
                if (round_ == config_.member_count && !values[proposer_id])
                    known_proposals_[proposer_id].reset();
                if (round_ < config_.member_count && !known_proposals_[proposer_id])
                    known_proposals_[proposer_id] = new_proposals_[proposer_id] = values[proposer_id];
            }
        }
        return true;
    }

    quorum_config config_;
    round_number round_ = 0;
    proposals known_proposals_;
    proposals new_proposals_;
    std::map<round_number, std::map<member_index, proposals>> received_proposals_;
    std::optional<Value> decision_;
};

}  // namespace systole::group
