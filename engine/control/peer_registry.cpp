#include "engine/control/peer_registry.hpp"

#include <fmt/format.h>

#include <cassert>

#include "engine/control/precedence.hpp"
#include "engine/control/shard_selector.hpp"
#include "engine/os/for_each_with_prefetch.hpp"

namespace systole {
namespace {

using shm::peer_origin;

peer_settings make_default_settings(const registry_policy& policy, std::string name,
                                    const net::endpoint& address, peer_origin origin) {
    peer_settings peer = policy.defaults;
    peer.name = std::move(name);
    peer.address = address;
    peer.origin = origin;
    return peer;
}

request_error make_duplicate_name_error(std::string_view name) {
    return {EEXIST, fmt::format("there is already a peer named \"{}\"", name)};
}

}  // namespace

change_planner peer_registry::make_planner() noexcept {
    assert(!is_applying());
    return {store_, environment_};
}

change_plan peer_registry::finish_plan(change_planner planner) const {
    change_plan plan = std::move(planner).finish();
    plan.table_version = table_version_;
    return plan;
}

bool peer_registry::is_down(shm::slot_id slot) const noexcept {
    return is_failed_or_left(store_.get_segment().get_record(slot).state.get());
}

// One plan for millions of peers would be as large as their tables, so each is added on its own.
void peer_registry::add_initial_peers(std::span<const peer_settings> peers, instant now) {
    const shm::segment& segment = store_.get_segment();
    const duration start_jitter = compute_start_jitter(peers.size() / proxies_.size());
    shard_selector selector{store_};
    std::size_t pending_count = peers.size();
    const auto add_peer = [&](const peer_settings& peer) {
        require_peer_name(peer.name);
        if (store_.find(peer.name)) throw make_duplicate_name_error(peer.name);
        const std::uint8_t shard_index = selector.select_shard(peer, pending_count--);
        peer_assignment assignment{.settings = &peer,
                                   .reserved_profile = store_.reserve_profile(peer),
                                   .host = peer.host.empty() ? nullptr : environment_.get_host(peer.host),
                                   .shard_index = shard_index};
        [[maybe_unused]] const bool is_added = store_.try_add(assignment, start_jitter, now);
        assert(is_added);
        proxies_[shard_index].get_shard().process_commands(now);
    };

    for (const bool is_constrained_pass : {true, false}) {
        const auto is_in_pass = [&](const peer_settings& peer) {
            return get_required_shard(peer, segment.geometry.shard_count).has_value() == is_constrained_pass;
        };
        for_each_with_prefetch(
            peers,
            [&](const peer_settings& peer) {
                if (is_in_pass(peer)) prefetch_name(segment, peer.name);
            },
            [&](const peer_settings& peer) {
                if (is_in_pass(peer)) add_peer(peer);
            });
    }
}

change_plan peer_registry::plan_peer(peer_settings peer) {
    change_planner planner = make_planner();
    const auto existing_peer = store_.find(peer.name);
    if (existing_peer && !is_permitted(permission::replace, peer.origin, existing_peer->label.origin))
        throw make_duplicate_name_error(peer.name);
    planner.assign_peer(planner.keep_settings(std::move(peer)), existing_peer);
    return finish_plan(std::move(planner));
}

change_plan peer_registry::plan_removal(std::string_view name, peer_origin source) {
    require_peer_name(name);
    const auto peer = store_.find(name);
    if (!peer) throw request_error{ENOENT, fmt::format("there is no peer named \"{}\"", name)};
    if (!is_permitted(permission::remove, source, peer->label.origin)) {
        throw request_error{EPERM, fmt::format("cannot remove \"{}\": its origin is `{}`", name,
                                               lookup_name(shm::peer_origin_names, peer->label.origin))};
    }
    change_planner planner = make_planner();
    planner.remove_peer(*peer);
    return finish_plan(std::move(planner));
}

change_plan peer_registry::plan_reload(std::vector<peer_settings> peers, registry_policy policy) {
    change_planner planner = make_planner();
    const shm::segment& segment = store_.get_segment();

    // Every peer that the configuration names is claimed before any node's services are planned, so those
    // whose change could affect services wait for the second loop.
    std::vector<std::pair<peer_settings*, shm::slot_id>> nodes_with_services;
    for_each_with_prefetch(
        planner.keep_settings(std::move(peers)),
        [&](const peer_settings& peer) { prefetch_name(segment, peer.name); },
        [&](peer_settings& peer) {
            assert(peer.origin == peer_origin::configured);
            const auto existing_peer = store_.find(peer.name);
            if (existing_peer) {
                assert(is_permitted(permission::replace, peer.origin, existing_peer->label.origin));
                planner.claim_peer(existing_peer->slot);
                if (store_.has_offered_services(peer.name))
                    return nodes_with_services.push_back({&peer, existing_peer->slot});
            }
            planner.assign_peer(peer, existing_peer);
        });
    for (const auto& [peer, slot] : nodes_with_services) planner.assign_peer(*peer, store_.get_entry(slot));

    std::vector<shm::peer_entry> unlisted_services;
    for (std::uint32_t cursor = 0; const auto peer = find_next_peer(segment, cursor);) {
        if (planner.is_claimed(peer->slot)) continue;
        const std::string_view name = peer->label.name.view();
        if (peer->label.origin == peer_origin::enrolled) {
            planner.assign_peer(planner.keep_settings(make_default_settings(
                                    policy, std::string{name}, peer->label.address, peer_origin::enrolled)),
                                peer);
        } else if (is_permitted(permission::remove, peer_origin::configured, peer->label.origin)) {
            name.find('/') != std::string_view::npos ? unlisted_services.push_back(*peer)
                                                     : planner.remove_peer(*peer);
        }
    }
    // A service that is no longer listed, but that its node would offer again, stays and keeps its state.

    for (const shm::peer_entry& service : unlisted_services) {
        std::string name{service.label.name.view()};
        if (auto node_settings = planner.find_offering_node(name);
            node_settings && planner.do_additions_fit(service.label.protocol) && !is_down(service.slot)) {
            planner.assign_peer(
                planner.keep_settings(make_offered_settings(std::move(*node_settings), std::move(name))),
                service);
        } else {
            planner.remove_peer(service);
        }
    }

    const std::size_t assignment_count = planner.get_assignment_count();
    change_plan plan = finish_plan(std::move(planner));
    plan.start_jitter = compute_start_jitter(assignment_count / proxies_.size());
    plan.policy = std::move(policy);
    return plan;
}

change_plan peer_registry::plan_address_change(const resolved_host& host) {
    change_planner planner = make_planner();
    for (const shm::slot_id slot : store_.list_peers_of_host(host)) {
        const shm::peer_entry peer = store_.get_entry(slot);
        planner.assign_peer(planner.keep_settings(store_.get_settings(peer)), peer);
    }
    return finish_plan(std::move(planner));
}

change_plan peer_registry::plan_discovery(const discovered_peer& peer) {
    change_planner planner = make_planner();
    const std::string name{peer.name.view()};
    if (peer.is_name_truncated) {
        throw request_error{ENAMETOOLONG,
                            fmt::format("`node/service` has more than {} characters; shorten either name",
                                        net::max_name_length)};
    }
    if (name.find('/') == std::string::npos) {
        plan_enrolment(planner, name, peer.address);
    } else if (auto node_settings = planner.find_offering_node(name); node_settings && !store_.find(name)) {
        planner.assign_peer(planner.keep_settings(make_offered_settings(std::move(*node_settings), name)),
                            std::nullopt);
    }
    return finish_plan(std::move(planner));
}

void peer_registry::plan_enrolment(change_planner& planner, const std::string& name,
                                   const net::endpoint& address) const {
    const auto existing_peer = store_.find(name);
    if (existing_peer) {
        const shm::peer_label& label = existing_peer->label;
        if (!is_permitted(permission::replace, peer_origin::enrolled, label.origin) ||
            label.address == address)
            return;
        // A host may move, but cannot take the name of one that is up.
        if (!is_down(existing_peer->slot)) {
            throw request_error{
                EEXIST,
                fmt::format(
                    "{} cannot enrol from {}: a host of that name is up at {}; give each host its own name",
                    name, to_text(address), to_text(label.address))};
        }
    } else if (const std::size_t count = store_.get_enrolled_count(); count >= policy_.max_enrolled) {
        throw request_error{
            ENOSPC,
            fmt::format(
                "{} cannot enrol: the limit of {} enrolled hosts is reached; raise `accept` in [discovery]",
                name, count)};
    }
    planner.assign_peer(
        planner.keep_settings(make_default_settings(policy_, name, address, peer_origin::enrolled)),
        existing_peer);
}

change_plan peer_registry::plan_expiry(instant now) {
    change_planner planner = make_planner();
    const shm::segment& segment = store_.get_segment();
    for (std::uint32_t cursor = 0;
         const auto peer = store_.has_discovered_peers() ? find_next_peer(segment, cursor) : std::nullopt;) {
        if (peer->label.origin != peer_origin::enrolled && peer->label.origin != peer_origin::offered)
            continue;
        const shm::peer_record& record = segment.get_record(peer->slot);
        bool is_expired = false;
        const bool is_consistent = record.lock.read([&] {
            is_expired =
                record.generation.get() == peer->label.generation && is_failed_or_left(record.state.get()) &&
                record.reason.get() != state_reason::hung &&
                now - segment.get_detail(peer->slot).last_transition_time.get() >= policy_.forget_after;
        });
        if (is_consistent && is_expired && planner.claim_peer(peer->slot)) planner.remove_peer(*peer);
    }
    return finish_plan(std::move(planner));
}

change_plan peer_registry::plan_member(const std::string& name, const net::endpoint& address) {
    change_planner planner = make_planner();
    const auto existing_peer = store_.find(name);
    const auto make_settings = [&]() -> peer_settings& {
        return planner.keep_settings(make_default_settings(policy_, name, address, peer_origin::member));
    };
    if (!existing_peer) {
        planner.assign_peer(make_settings(), std::nullopt);
    } else if (existing_peer->label.address != address &&
               is_permitted(permission::replace, peer_origin::member, existing_peer->label.origin)) {
        // The member has just connected from its new address, so a verdict on the old one must not remain.
        planner.replace_peer(make_settings(), *existing_peer);
    }
    return finish_plan(std::move(planner));
}

bool peer_registry::apply(change_plan plan, instant now) {
    assert(!is_applying() && plan.table_version == table_version_);
    if (plan.empty()) return true;
    ++table_version_;
    if (plan.policy) policy_ = std::move(*plan.policy);
    active_plan_ = std::move(plan);
    applied_count_ = 0;
    return resume(now);
}

bool peer_registry::resume(instant now) noexcept {
    if (!active_plan_) return true;
    change_plan& plan = *active_plan_;
    const std::size_t first_update = plan.removals.size();
    const std::size_t first_addition = first_update + plan.updates.size();
    for (; applied_count_ < first_addition + plan.additions.size(); ++applied_count_) {
        const std::size_t index = applied_count_;
        const bool is_applied =
            index < first_update ? store_.try_remove(plan.removals[index], now)
            : index < first_addition
                ? store_.try_update(plan.updates[index - first_update], plan.start_jitter)
                : store_.try_add(plan.additions[index - first_addition], plan.start_jitter, now);
        if (!is_applied) return false;
    }
    active_plan_.reset();
    return true;
}

}  // namespace systole
