#pragma once

#include <functional>

#include "engine/control/memory_plan.hpp"
#include "engine/control/peer_store.hpp"

namespace systole {

/// The registry's only links to its surroundings. Either may be empty where it is not needed.
struct registry_environment {
    /// Returns the shared entry for a host name, at once. It is needed only for peers that have one.
    std::function<std::shared_ptr<const resolved_host>(const std::string& host)> get_host;

    /// Throws std::bad_alloc unless that much memory is available.
    std::function<void(os::memory_requirement)> require_memory;
};

/// Builds one `change_plan` from the removals and assignments that the registry decides on. It keeps the
/// offered services of a node in step with that node, chooses shards, checks limits and reserves resources.
/// It never changes the peer table. Control thread only.
class change_planner {
public:
    change_planner(peer_store& store, const registry_environment& environment) noexcept
        : store_{&store}, environment_{&environment} {}

    /// Takes ownership of `peers`. The result remains valid in the finished plan.
    std::span<peer_settings> keep_settings(std::vector<peer_settings> peers);
    peer_settings& keep_settings(peer_settings peer) {
        return plan_.derived_peers.emplace_back(std::move(peer));
    }

    /// Marks an existing peer as decided by the caller, so that a change of its node does not affect it.
    /// Returns false if it was marked already.
    bool claim_peer(shm::slot_id slot);
    [[nodiscard]] bool is_claimed(shm::slot_id slot) const noexcept {
        return !claimed_slots_.empty() && claimed_slots_[static_cast<std::size_t>(slot)];
    }

    /// Plans to add `peer`, or to bring `existing_peer`, which has its name, to its settings. `peer` must
    /// live as long as the plan; if it has a host name, its address is filled in. Throws `request_error` for
    /// a bad name.
    void assign_peer(peer_settings& peer, const std::optional<shm::peer_entry>& existing_peer);

    /// The same, but `existing_peer` is removed and added again even if it could be updated.
    void replace_peer(peer_settings& peer, const shm::peer_entry& existing_peer);

    /// Plans to remove `peer` and the services that it offered.
    void remove_peer(const shm::peer_entry& peer);

    /// Returns the settings that the node of the service `service_name` has once the plan is applied, if that
    /// node offers its services both now and then.
    [[nodiscard]] std::optional<peer_settings> find_offering_node(const std::string& service_name) const;

    /// The number of peers that the plan adds or updates so far.
    [[nodiscard]] std::size_t get_assignment_count() const noexcept {
        return plan_.updates.size() + plan_.additions.size();
    }

    /// Whether the plan's additions so far fit beside the peers of `protocol` that it does not remove.
    [[nodiscard]] bool do_additions_fit(net::protocol_id protocol) const noexcept;

    /// Throws `request_error` if the peers do not fit or two have the same unique key, std::invalid_argument
    /// for a bad detector, and std::bad_alloc or std::system_error if memory is short.
    change_plan finish() &&;

private:
    std::shared_ptr<const resolved_host> resolve_address(
        peer_settings& peer, const std::optional<shm::peer_entry>& existing_peer) const;
    void plan_replacement(peer_assignment assignment, const shm::peer_entry& existing_peer);

    /// `node_settings` is null for a node that is removed.
    void plan_offered_services(const shm::peer_entry& node_entry, const peer_settings* node_settings);

    void select_shards();
    void check_unique_keys() const;

    peer_store* store_;
    const registry_environment* environment_;
    change_plan plan_;
    memory_plan memory_;
    std::vector<bool> claimed_slots_;              // empty until the first is claimed
    std::vector<std::size_t> reprofiled_updates_;  // indexes into `plan_.updates`
    std::unordered_map<shm::slot_id, const peer_settings*> changed_offering_nodes_;
};

/// The settings of the service `service_name`, which inherits those of the node that offered it.
peer_settings make_offered_settings(peer_settings node_settings, std::string service_name);

/// Throws `request_error` unless `name` is a valid name for a peer.
void require_peer_name(std::string_view name);

}  // namespace systole
