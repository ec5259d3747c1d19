#include "engine/control/change_planner.hpp"

#include <fmt/format.h>

#include <cassert>

#include "engine/control/precedence.hpp"
#include "engine/control/request_error.hpp"
#include "engine/control/shard_selector.hpp"

namespace systole {

peer_settings make_offered_settings(peer_settings node_settings, std::string service_name) {
    node_settings.name = std::move(service_name);
    node_settings.origin = shm::peer_origin::offered;
    node_settings.host.clear();
    return node_settings;
}

void require_peer_name(std::string_view name) {
    if (!net::is_peer_name(name))
        throw request_error{EINVAL, fmt::format("invalid peer name; {}", net::name_rule)};
}

std::span<peer_settings> change_planner::keep_settings(std::vector<peer_settings> peers) {
    assert(plan_.configured_peers.empty());
    return plan_.configured_peers = std::move(peers);
}

bool change_planner::claim_peer(shm::slot_id slot) {
    if (is_claimed(slot)) return false;
    claimed_slots_.resize(store_->get_segment().geometry.get_slot_count());
    claimed_slots_[static_cast<std::size_t>(slot)] = true;
    return true;
}

std::shared_ptr<const resolved_host> change_planner::resolve_address(
    peer_settings& peer, const std::optional<shm::peer_entry>& existing_peer) const {
    if (peer.host.empty()) return nullptr;
    auto host = environment_->get_host(peer.host);
    // Until a new host name has been resolved, the peer is watched at its previous address.
    peer.address.address =
        host->address.is_wildcard() && existing_peer ? existing_peer->label.address.address : host->address;
    return host;
}

void change_planner::assign_peer(peer_settings& peer, const std::optional<shm::peer_entry>& existing_peer) {
    peer_assignment assignment{.settings = &peer, .host = resolve_address(peer, existing_peer)};
    if (!existing_peer) {
        require_peer_name(peer.name);
        ++plan_.counts.added_count;
        return plan_.additions.push_back(std::move(assignment));
    }
    const peer_settings current = store_->get_settings(*existing_peer);
    const settings_difference difference = compare_settings(current, peer);
    if (difference == settings_difference::requires_replacement)
        return plan_replacement(std::move(assignment), *existing_peer);
    const bool is_changed = difference != settings_difference::none || current.origin != peer.origin;
    if (!is_changed && current.host == peer.host) return;

    plan_.counts.changed_count += is_changed;
    if (current.host != peer.host) memory_.add_host(peer);
    if (profile::key::from_settings(current) != profile::key::from_settings(peer)) {
        memory_.add_window(peer);
        reprofiled_updates_.push_back(plan_.updates.size());
    }
    assignment.slot = existing_peer->slot;
    plan_.updates.push_back(std::move(assignment));
    if (current.watches_services) plan_offered_services(*existing_peer, &peer);
}

void change_planner::replace_peer(peer_settings& peer, const shm::peer_entry& existing_peer) {
    plan_replacement({.settings = &peer, .host = resolve_address(peer, existing_peer)}, existing_peer);
}

void change_planner::plan_replacement(peer_assignment assignment, const shm::peer_entry& existing_peer) {
    const peer_settings* const settings = assignment.settings;
    ++plan_.counts.removed_count;
    ++plan_.counts.added_count;
    plan_.removals.push_back(existing_peer.slot);
    plan_.additions.push_back(std::move(assignment));
    plan_offered_services(existing_peer, settings);
}

void change_planner::remove_peer(const shm::peer_entry& peer) {
    ++plan_.counts.removed_count;
    plan_.removals.push_back(peer.slot);
    plan_offered_services(peer, nullptr);
}

void change_planner::plan_offered_services(const shm::peer_entry& node_entry,
                                           const peer_settings* node_settings) {
    const peer_settings current = store_->get_settings(node_entry);
    if (!current.watches_services) return;
    if (node_settings != nullptr && !node_settings->watches_services) node_settings = nullptr;
    changed_offering_nodes_[node_entry.slot] = node_settings;
    for (std::string& name : store_->list_offered_services(current.name)) {
        const auto service = store_->find(name);
        assert(service && is_permitted(permission::both, shm::peer_origin::offered, service->label.origin));
        if (!claim_peer(service->slot)) continue;
        if (node_settings != nullptr) {
            assign_peer(keep_settings(make_offered_settings(*node_settings, std::move(name))), service);
        } else {
            plan_.removals.push_back(service->slot);
        }
    }
}

std::optional<peer_settings> change_planner::find_offering_node(const std::string& service_name) const {
    const auto slash_position = service_name.find('/');
    if (slash_position == std::string::npos) return std::nullopt;
    const auto node_entry = store_->find(std::string_view{service_name}.substr(0, slash_position));
    if (!node_entry) return std::nullopt;
    if (const auto changed = changed_offering_nodes_.find(node_entry->slot);
        changed != changed_offering_nodes_.end())
        return changed->second != nullptr ? std::optional{*changed->second} : std::nullopt;
    peer_settings settings = store_->get_settings(*node_entry);
    return settings.watches_services ? std::optional{std::move(settings)} : std::nullopt;
}

bool change_planner::do_additions_fit(net::protocol_id protocol) const noexcept {
    std::size_t free_capacity = 0;
    for (std::size_t shard_index = 0; shard_index < store_->get_segment().geometry.shard_count; ++shard_index)
        free_capacity += store_->get_free_capacity(shard_index, protocol);
    return plan_.additions.size() <= free_capacity + plan_.removals.size();
}

void change_planner::select_shards() {
    shard_selector selector{*store_};
    for (const shm::slot_id slot : plan_.removals) selector.release_slot(store_->get_entry(slot));
    const std::uint32_t shard_count = store_->get_segment().geometry.shard_count;
    std::size_t pending_count = plan_.additions.size();
    for (const bool is_constrained_pass : {true, false}) {
        for (peer_assignment& addition : plan_.additions) {
            if (get_required_shard(*addition.settings, shard_count).has_value() == is_constrained_pass)
                addition.shard_index = selector.select_shard(*addition.settings, pending_count--);
        }
    }
}

void change_planner::check_unique_keys() const {
    std::unordered_map<std::string, const peer_settings*> added_keys;
    std::set<shm::slot_id> removed_slots;
    for (const peer_assignment& addition : plan_.additions) {
        std::string key = get_unique_key(*addition.settings);
        if (key.empty()) continue;
        if (added_keys.empty()) removed_slots.insert(plan_.removals.begin(), plan_.removals.end());
        const auto reject = [&](std::string_view other_name) {
            throw request_error{
                EEXIST, fmt::format(R"(peers "{}" and "{}" would have the same {} session; remove one)",
                                    other_name, addition.settings->name,
                                    lookup_name(shm::protocol_names, addition.settings->protocol))};
        };
        if (const auto slot = store_->find_by_unique_key(key); slot && !removed_slots.contains(*slot))
            reject(store_->get_entry(*slot).label.name.view());
        if (const auto [position, is_new] = added_keys.emplace(std::move(key), addition.settings); !is_new)
            reject(position->second->name);
    }
}

change_plan change_planner::finish() && {
    if (!plan_.additions.empty()) select_shards();
    check_unique_keys();
    for (const peer_assignment& addition : plan_.additions) memory_.add_peer(*addition.settings);
    store_->release_retired();
    const os::memory_requirement requirement = memory_.get_requirement(store_->get_profiles());
    if (environment_->require_memory && requirement.resident_bytes > 0)
        environment_->require_memory(requirement);

    for (const std::size_t index : reprofiled_updates_)
        plan_.updates[index].reserved_profile = store_->reserve_profile(*plan_.updates[index].settings);
    // An addition takes over the window of a removed peer if it can, so that replacing a fleet does not
    // double its memory.
    std::unordered_map<const profile*, std::size_t> freed_window_counts;
    for (const shm::slot_id slot : plan_.removals) {
        if (const profile& removed = store_->get_profile(slot); removed.get_spec().window() > 0)
            ++freed_window_counts[&removed];
    }
    for (peer_assignment& addition : plan_.additions) {
        addition.reserved_profile = store_->reserve_profile_without_window(*addition.settings);
        const auto freed = freed_window_counts.find(&addition.reserved_profile.get_profile());
        if (freed != freed_window_counts.end() && freed->second > 0) {
            --freed->second;
        } else {
            addition.reserved_profile.allocate_window();
        }
        if (const auto listener = get_listener(*addition.settings)) plan_.listeners.push_back(*listener);
    }
    return std::move(plan_);
}

}  // namespace systole
