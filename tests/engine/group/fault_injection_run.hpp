#pragma once

#include "tests/engine/group/cluster.hpp"

namespace systole::group::test {

/// One seeded run. First, random faults affect all members. Then a majority becomes stable and must converge
/// on `expected_failures_`, twice, while the faults continue on the other members.
class fault_injection_run {
public:
    explicit fault_injection_run(std::uint64_t seed, std::size_t quorum_deficit = 0)
        : group{select_group_size(seed), seed,
                quorum_config{.member_count = select_group_size(seed)}.quorum_size - quorum_deficit},
          state_loss_member_{group.random.next_below(group.size())} {
        if (group.random.next_bool(0.85)) group.run_for(20ms);  // otherwise it bootstraps during the faults
        for (const instant end_time = group.now + group.random.next_duration(3s); group.now < end_time;)
            run_random_step();

        stabilise_majority();
        for (int iteration = 0; iteration < 2; ++iteration) {
            for (const auto& peer : peers_) expected_failures_[peer] = group.random.next_bool(0.5);
            const instant deadline = group.now + 5min;
            do {
                set_accurate_verdicts();
                run_random_step();
            } while (!has_converged() && group.now < deadline);
            if (!has_converged()) group.violations.insert("termination");
        }
    }

    cluster group;

private:
    static std::size_t select_group_size(std::uint64_t seed) {
        constexpr std::array<std::size_t, 8> common_sizes{3, 3, 3, 3, 3, 4, 5, 5};
        return seed % 50 == 0 ? 6 + seed / 50 % 4 : common_sizes[seed % common_sizes.size()];
    }

    void run_random_step() {
        random_source& random = group.random;
        const member_index member_id = random.next_below(group.size());
        const member_index other_id = random.next_below(group.size());
        if (!stable_members_.contains(member_id)) {
            constexpr std::array verdicts{verdict::suspect, verdict::suspect, verdict::alive,
                                          verdict::alive,   verdict::abstain, verdict::left};
            const std::string& peer =
                random.next_bool(0.4) ? group.names[other_id] : peers_[random.next_below(peers_.size())];
            const verdict random_verdict = verdicts[random.next_below(verdicts.size())];
            for (member_index faulty_id = 0; faulty_id < group.size(); ++faulty_id)
                if (!stable_members_.contains(faulty_id) && random.next_bool(0.7))
                    group.set_verdict(faulty_id, peer, random_verdict);
            if (random.next_bool(0.3)) inject_fault(member_id, other_id);
        }
        // Short delays put faults in the middle of rounds, and long delays let leases expire.
        group.run_for(random.next_duration(random.next_bool(0.01)  ? 1500ms
                                           : random.next_bool(0.5) ? 60ms
                                                                   : 2ms));
    }

    void inject_fault(member_index member_id, member_index other_id) {
        random_source& random = group.random;
        if (!group.is_running(member_id)) return group.start(member_id);
        link_impairment& link_path =
            random.next_bool(0.5) ? group.links[member_id][other_id] : group.links[other_id][member_id];
        switch (random.next_below(12)) {
            case 0: link_path = {.loss_probability = 1}; break;
            case 1:
                link_path = {.loss_probability = 0.2, .duplicate_probability = 0.2, .max_delay = 20ms};
                break;
            case 2:
                link_path = {.duplicate_probability = 0.5, .max_delay = random.next_duration(1500ms)};
                break;
            case 3: group.set_links(member_id, {.loss_probability = 1}); break;
            case 4: group.set_frozen(member_id, true); break;
            case 5: group.monitors[member_id].should_crash_in_next_store = true; break;
            case 6:
                member_id == state_loss_member_&& random.next_bool(0.4) ? group.erase_state(member_id)
                                                                        : group.crash(member_id);
                if (random.next_bool(0.7)) group.start(member_id);
                break;
            default:
                group.set_links(member_id, {});
                group.set_frozen(member_id, false);
                if (member_id == state_loss_member_) group.readmit(member_id);
        }
    }

    void stabilise_majority() {
        const auto has_durable_state = [&](member_index member_id) {
            return member_id != state_loss_member_;
        };
        stable_members_ = member_set::from_predicate(group.size(), has_durable_state);
        const auto unjoined_members = member_set::from_predicate(group.size(), [&](member_index member_id) {
            return has_durable_state(member_id) && group.monitors[member_id].epoch == 0;
        });
        if (!unjoined_members.empty() || group.random.next_bool(0.3)) {
            stable_members_.set(state_loss_member_);
        } else {
            while (stable_members_.size() > group.size() / 2 + 1)
                stable_members_.set(group.random.next_below(group.size()), false);
        }
        for (member_index member_id = 0; member_id < group.size(); ++member_id) {
            if (!stable_members_.contains(member_id)) continue;
            if (!group.is_running(member_id)) group.start(member_id);
            group.set_frozen(member_id, false);
            group.monitors[member_id].should_crash_in_next_store = false;
            for (member_index other_id = 0; other_id < group.size(); ++other_id)
                if (stable_members_.contains(other_id)) group.links[member_id][other_id] = {};
        }
    }

    void set_accurate_verdicts() {
        const auto to_verdict = [](bool is_failed) { return is_failed ? verdict::suspect : verdict::alive; };
        for (member_index member_id = 0; member_id < group.size(); ++member_id) {
            if (!stable_members_.contains(member_id)) continue;
            if (group[member_id].get_role() == role::excluded) group.readmit(member_id);
            for (const auto& [peer, is_failed] : expected_failures_)
                group.set_verdict(member_id, peer, to_verdict(is_failed));
            for (member_index other_id = 0; other_id < group.size(); ++other_id)
                group.set_verdict(member_id, group.names[other_id], to_verdict(!group.is_running(other_id)));
        }
    }

    bool has_converged() {
        std::set<std::pair<epoch_number, std::optional<member_index>>> epoch_leader_pairs;
        for (member_index member_id = 0; member_id < group.size(); ++member_id) {
            if (!stable_members_.contains(member_id)) continue;
            if (group.is_stale(member_id)) return false;
            for (const auto& [peer, is_failed] : expected_failures_)
                if (group.monitors[member_id].failed_peers.contains(peer) != is_failed) return false;
            epoch_leader_pairs.emplace(group[member_id].get_epoch(), group[member_id].get_leader());
        }
        return epoch_leader_pairs.size() == 1;
    }

    std::array<std::string, 3> peers_{"db", "cache", "db/replica"};
    std::map<std::string, bool> expected_failures_;
    member_index state_loss_member_;  // the only member that may lose its state file
    member_set stable_members_;
};

}  // namespace systole::group::test
