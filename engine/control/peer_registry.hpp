#pragma once

#include "engine/control/change_planner.hpp"
#include "engine/control/request_error.hpp"

namespace systole {

/// The only writer of a node's peer table. Control thread only.
///
/// Peers come from the configuration, from commands, from discovery and from the group. precedence.hpp says
/// what each of these sources may do to another's peers.
///
/// A change has two phases. A `plan_` function validates it and reserves what it needs. It may throw, and
/// changes nothing that a reader or a shard can see. `apply` then carries the plan out, and cannot be
/// refused. If a shard's command queue is full, `apply` returns false, and `resume` continues where it
/// stopped. No plan may be made or applied until the previous one is complete.
///
/// The `plan_` functions throw `request_error` for a change that is not permitted or does not fit,
/// std::invalid_argument for a bad detector, and std::bad_alloc or std::system_error if memory is short.
///
/// The registry has no clock, thread or socket, so the seeded simulation runs it as the daemon does.
class peer_registry {
public:
    /// `segment` has no peers yet. `proxies`, one for each shard, must outlive the registry.
    peer_registry(const shm::segment& segment, std::span<shard_proxy> proxies,
                  registry_environment environment)
        : proxies_{proxies}, environment_{std::move(environment)}, store_{segment, proxies} {}

    /// Adds the peers that a node starts with, and executes the shards' commands on the calling thread, so no
    /// poll thread may be running. It throws as the `plan_` functions do, and then some peers may be added.
    void add_initial_peers(std::span<const peer_settings> peers, instant now);

    /// Adds `peer`, or changes the peer of that name if the source `peer.origin` may replace it.
    [[nodiscard]] change_plan plan_peer(peer_settings peer);

    /// Removes the peer `name` for the source `source`, with the services that it offered.
    [[nodiscard]] change_plan plan_removal(std::string_view name,
                                           shm::peer_origin source = shm::peer_origin::added);

    /// Makes `peers`, whose names must differ, the configured peers, and applies `policy` to the discovered
    /// ones. A peer whose settings are unchanged is not touched.
    [[nodiscard]] change_plan plan_reload(std::vector<peer_settings> peers, registry_policy policy);

    /// Moves the peers with the host name `host` to its current address.
    [[nodiscard]] change_plan plan_address_change(const resolved_host& host);

    /// Adds or moves an enrolled host or an offered service. The plan is empty if there is nothing to do.
    [[nodiscard]] change_plan plan_discovery(const discovered_peer& peer);

    /// Removes the discovered peers that have been down for `forget_after` at `now`. It reads every slot.
    [[nodiscard]] change_plan plan_expiry(instant now);

    /// Watches the group member `name` at `address`. The plan is empty if another source has that name.
    [[nodiscard]] change_plan plan_member(const std::string& name, const net::endpoint& address);

    /// Begins to apply `plan`. Returns whether it is complete.
    bool apply(change_plan plan, instant now);

    /// Continues the plan in progress, if any. Returns whether it is complete. Planning has checked that
    /// memory is available, so if an index entry still cannot be allocated, the process terminates rather
    /// than run with half a change.
    bool resume(instant now) noexcept;

    [[nodiscard]] bool is_applying() const noexcept { return active_plan_.has_value(); }

    /// Frees what removed and changed peers held, as far as their shards have stopped using it.
    void release_retired() { store_.release_retired(); }

    /// For start-up. It does not affect existing peers; `plan_reload` does.
    void set_policy(registry_policy policy) { policy_ = std::move(policy); }
    [[nodiscard]] const registry_policy& get_policy() const noexcept { return policy_; }

    [[nodiscard]] const peer_store& get_store() const noexcept { return store_; }

private:
    change_planner make_planner() noexcept;
    change_plan finish_plan(change_planner planner) const;
    void plan_enrolment(change_planner& planner, const std::string& name, const net::endpoint& address) const;
    [[nodiscard]] bool is_down(shm::slot_id slot) const noexcept;

    std::span<shard_proxy> proxies_;
    registry_environment environment_;
    registry_policy policy_;
    peer_store store_;

    std::optional<change_plan> active_plan_;
    std::size_t applied_count_ = 0;  // of the active plan's removals, updates and additions, in that order
    std::uint64_t table_version_ = 0;
};

}  // namespace systole
