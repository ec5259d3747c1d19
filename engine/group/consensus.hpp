#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <optional>

#include "engine/group/member_set.hpp"

namespace systole::group {

/// A process's whole consensus state, and its only message. It represents the paper's four message types:
///
///     estimate  `adopted_round < round`; only the coordinator reads it
///     proposal  `adopted_round == round`, from the coordinator
///     ack       `adopted_round == round`, from any process
///     nack      `has_nack`: the sender votes to end the round
template <class Value>
struct estimate {
    round_number round = 0;
    round_number adopted_round = 0;  ///< the paper's timestamp; 0 until a proposal is adopted
    Value value{};
    bool has_nack = false;

    auto operator<=>(const estimate&) const = default;
};

/// One instance of Chandra and Toueg's rotating-coordinator consensus.
///
/// Whenever `get_own_estimate()` changes, the caller must store it durably and then send it to all members.
/// Messages may be lost, duplicated and reordered. After a restart, construct it from the stored estimate.
///
/// A round ends on a quorum of nacks. In the paper, one nack among the first replies suffices, but then one
/// member with a faulty link could abort every round.
template <class Value>
class consensus {
public:
    consensus(quorum_config config, estimate<Value> own_estimate) : config_{config} {
        assert(config.is_valid());
        estimates_[config.self_index] = std::move(own_estimate);
    }

    [[nodiscard]] const estimate<Value>& get_own_estimate() const noexcept {
        return estimates_[config_.self_index];
    }
    [[nodiscard]] member_index get_coordinator() const noexcept {
        return get_own_estimate().round % config_.member_count;
    }

    /// Returns whether the own estimate's value is decided: a quorum adopted it in the same round.
    [[nodiscard]] bool is_decided() const noexcept {
        return get_own_estimate().adopted_round != 0 && has_quorum_with([&](const auto& entry) {
                   return entry.adopted_round == get_own_estimate().adopted_round;
               });
    }

    /// Given that another process decided in `round`, returns whether the own estimate holds that decision.
    /// Every proposal from that round on has the decided value.
    [[nodiscard]] bool has_decision_of_round(round_number round) const noexcept {
        return round != 0 && get_own_estimate().adopted_round >= round;
    }

    /// Returns whether member `to` reads the own estimate's value. Messages to other members may omit it.
    [[nodiscard]] bool is_value_needed_by(member_index to) const noexcept {
        return get_coordinator() ==
               (get_own_estimate().adopted_round == get_own_estimate().round ? config_.self_index : to);
    }

    /// Records the estimate of member `from`. Enters its round if later, and adopts it if it is a proposal.
    void receive(member_index from, const estimate<Value>& received) {
        assert(from < config_.member_count && from != config_.self_index);
        estimates_[from] = received;
        if (received.round > get_own_estimate().round) enter_round(received.round);
        if (from == get_coordinator() && received.adopted_round == get_own_estimate().round)
            adopt_value(received.value);
    }

    /// Sets or clears the nack of `member_id`, which may be this process.
    void set_nack(member_index member_id, bool has_nack) noexcept {
        assert(member_id < config_.member_count);
        estimates_[member_id].has_nack = has_nack;
    }

    /// Enters the next round if a quorum has nacked the current one. Returns whether it did.
    bool try_advance_round() noexcept {
        if (!has_quorum_with(
                [&](const auto& entry) { return entry.round == get_own_estimate().round && entry.has_nack; }))
            return false;
        enter_round(get_own_estimate().round + 1);
        return true;
    }

    /// Proposes a value if this process is the coordinator and a quorum has entered the round. It calls
    /// `make_value()`, which returns an optional new value, only if no earlier proposal can have been
    /// decided.
    void try_propose(const auto& make_value) {
        if (get_coordinator() != config_.self_index ||
            get_own_estimate().adopted_round == get_own_estimate().round)
            return;
        // Any quorum is safe. The one with the oldest timestamps re-proposes the fewest abandoned values.
        const estimate<Value>* selected_estimate = nullptr;
        for (const auto& candidate : estimates_) {
            const auto is_not_newer = [&](const auto& entry) {
                return entry.round == get_own_estimate().round &&
                       entry.adopted_round <= candidate.adopted_round;
            };
            if (candidate.round == get_own_estimate().round && has_quorum_with(is_not_newer) &&
                (selected_estimate == nullptr || candidate.adopted_round < selected_estimate->adopted_round))
                selected_estimate = &candidate;
        }
        if (selected_estimate == nullptr) return;
        if (selected_estimate->adopted_round != 0) return adopt_value(selected_estimate->value);
        if (const std::optional<Value> value = make_value()) adopt_value(*value);
    }

private:
    bool has_quorum_with(const auto& predicate) const noexcept {
        return static_cast<std::size_t>(std::ranges::count_if(estimates_, predicate)) >= config_.quorum_size;
    }

    void enter_round(round_number round) noexcept {
        estimates_[config_.self_index].round = round;
        estimates_[config_.self_index].has_nack = false;
    }

    void adopt_value(const Value& value) {
        // A faulty member may have omitted a required value. Adopt nothing, and let the round time out.
        if constexpr (requires { *value; }) {
            if (!value) return;
        }
        estimates_[config_.self_index].value = value;
        estimates_[config_.self_index].adopted_round = get_own_estimate().round;
    }

    quorum_config config_;
    std::array<estimate<Value>, max_members> estimates_{};  // the last from each member; round 0 if none
};

}  // namespace systole::group
