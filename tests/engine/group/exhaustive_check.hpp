#pragma once

#include <set>
#include <vector>

#include "engine/group/consensus.hpp"

namespace systole::group::test {

/// Visits every state that three `consensus` processes, proposing 1, 2 and 3, can reach within `last_round`.
///
/// A state is the set of all estimates that each process has stored. The network is adversarial: it can
/// deliver any of them to any process, at any time and repeatedly, with or without a nack. A process keeps
/// only the last estimate from each other process. So the transition "restart, receive at most one estimate
/// from each in either order, then act" covers every history, including crashes.
class exhaustive_check {
public:
    exhaustive_check(std::size_t quorum_size, round_number last_round)
        : quorum_size_{quorum_size}, last_round_{last_round} {
        global_state initial_state;
        for (auto& stored_estimates : initial_state.stored_estimates) stored_estimates = {{.round = 1}};
        enqueue_state(initial_state);
        while (!pending_states_.empty() && has_agreement && has_validity) {
            const global_state& state = *pending_states_.back();
            pending_states_.pop_back();
            for (member_index self_index = 0; self_index < 3; ++self_index) {
                explore_transitions(state, self_index, (self_index + 1) % 3, (self_index + 2) % 3);
                explore_transitions(state, self_index, (self_index + 2) % 3, (self_index + 1) % 3);
            }
        }
    }

    [[nodiscard]] std::size_t get_state_count() const { return visited_states_.size(); }

    bool has_agreement = true;
    bool has_validity = true;
    std::set<int> decided_values;

private:
    struct global_state {
        /// A process's estimates only increase, so the last in its set is the current one.
        std::array<std::set<estimate<int>>, 3> stored_estimates;
        estimate<int> first_decision;  // the decision with the lowest round

        auto operator<=>(const global_state&) const = default;
    };

    static std::vector<estimate<int>> list_deliverable_estimates(const global_state& state,
                                                                 member_index sender) {
        std::vector<estimate<int>> estimates{{}};  // round 0 means that no message arrives
        for (estimate<int> sent_estimate : state.stored_estimates[sender]) {
            estimates.push_back(sent_estimate);
            sent_estimate.has_nack = true;
            estimates.push_back(sent_estimate);
        }
        return estimates;
    }

    void explore_transitions(const global_state& state, member_index self_index, member_index first_sender,
                             member_index second_sender) {
        const auto second_estimates = list_deliverable_estimates(state, second_sender);
        for (const auto& first_estimate : list_deliverable_estimates(state, first_sender)) {
            for (const auto& second_estimate : second_estimates) {
                consensus<int> process{{self_index, 3, quorum_size_},
                                       *state.stored_estimates[self_index].rbegin()};
                if (first_estimate.round != 0) process.receive(first_sender, first_estimate);
                if (second_estimate.round != 0) process.receive(second_sender, second_estimate);
                record_state(state, self_index, process);
                for (const bool has_nack : {false, true}) {
                    consensus<int> next_process = process;
                    next_process.set_nack(self_index, has_nack);
                    if (next_process.try_advance_round()) record_state(state, self_index, next_process);
                    next_process.try_propose([&] { return std::optional{static_cast<int>(self_index) + 1}; });
                    record_state(state, self_index, next_process);
                }
            }
        }
    }

    void record_state(const global_state& state, member_index self_index, const consensus<int>& process) {
        estimate<int> own_estimate = process.get_own_estimate();
        own_estimate.has_nack = false;
        if (own_estimate.round > last_round_) return;

        estimate<int> decision = state.first_decision;
        if (process.is_decided()) {
            decided_values.insert(own_estimate.value);
            has_validity &= own_estimate.value >= 1 && own_estimate.value <= 3;
            has_agreement &= decision.round == 0 || decision.value == own_estimate.value;
            if (decision.round == 0 || own_estimate.adopted_round < decision.round)
                decision = {own_estimate.adopted_round, 0, own_estimate.value};
        }
        if (process.has_decision_of_round(decision.round))
            has_agreement &= decision.value == own_estimate.value;
        if (state.stored_estimates[self_index].contains(own_estimate) && decision == state.first_decision)
            return;

        global_state next_state = state;
        next_state.stored_estimates[self_index].insert(own_estimate);
        next_state.first_decision = decision;
        enqueue_state(next_state);
    }

    void enqueue_state(const global_state& next_state) {
        if (const auto [entry, is_new] = visited_states_.insert(next_state); is_new)
            pending_states_.push_back(&*entry);
    }

    std::size_t quorum_size_;
    round_number last_round_;
    std::set<global_state> visited_states_;
    std::vector<const global_state*> pending_states_;
};

}  // namespace systole::group::test
