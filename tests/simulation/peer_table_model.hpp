#pragma once

#include <gtest/gtest.h>

#include <map>

#include "engine/control/peer_registry.hpp"

namespace systole::test {

/// The peers that a registry must have after a sequence of changes, computed without its planner.
class peer_table_model {
public:
    [[nodiscard]] bool contains(const std::string& name) const { return peers_.contains(name); }
    void add_peer(const peer_settings& peer) { peers_[peer.name] = {peer}; }

    /// `name` must offer no services.
    void remove_peer(const std::string& name) { peers_.erase(name); }

    void discover_peer(const discovered_peer& peer, const registry_policy& policy) {
        const std::string name{peer.name.view()};
        if (contains(name)) return;
        if (name.find('/') == std::string::npos)
            return add_peer(derive_settings(policy.defaults, name, peer.address, shm::peer_origin::enrolled));
        if (const auto service = find_offered_settings(peers_, name)) add_peer(*service);
    }

    /// Call it before the reload is applied to `store`, from which it reads the peers' states.
    void reload(const std::vector<peer_settings>& configured_peers, const registry_policy& policy,
                const peer_store& store) {
        peer_map next_peers;
        for (const peer_settings& peer : configured_peers) next_peers[peer.name] = {peer};
        // A node's name sorts before the names of its services.
        for (const auto& [name, peer] : peers_) {
            if (next_peers.contains(name)) continue;
            const shm::peer_origin origin = peer.settings.origin;
            if (origin == shm::peer_origin::added) {
                next_peers[name] = {peer.settings};
            } else if (origin == shm::peer_origin::enrolled) {
                next_peers[name] = {derive_settings(policy.defaults, name, peer.settings.address, origin)};
            } else if (const auto service = find_offered_settings(next_peers, name);
                       service && find_offered_settings(peers_, name)) {
                const peer_state state =
                    store.get_segment().get_record(store.find(name).value().slot).state.get();
                if (origin == shm::peer_origin::offered || !is_failed_or_left(state))
                    next_peers[name] = {*service};
            }
        }
        for (auto& [name, peer] : next_peers) {
            const auto previous = peers_.find(name);
            if (previous == peers_.end()) continue;
            (is_replacement(previous->second.settings, peer.settings) ? peer.replaced_handle : peer.handle) =
                previous->second.handle;
        }
        peers_ = std::move(next_peers);
    }

    /// Checks that `store` has exactly these peers and settings, and that a peer has kept its slot and
    /// generation since the previous check unless it was replaced.
    void check_table(const peer_store& store) {
        std::size_t peer_count = 0;
        for (std::uint32_t cursor = 0; find_next_peer(store.get_segment(), cursor);) ++peer_count;
        ASSERT_EQ(peer_count, peers_.size());
        for (auto& [name, peer] : peers_) {
            const auto entry = store.find(name);
            ASSERT_TRUE(entry) << name;
            const peer_settings actual = store.get_settings(*entry);
            ASSERT_TRUE(get_fields(actual) == get_fields(peer.settings)) << name;
            if (const bfd_settings* const session = find_bfd_settings(peer.settings)) {
                ASSERT_TRUE(find_bfd_settings(actual)->path == session->path &&
                            find_bfd_settings(actual)->timers == session->timers)
                    << name;
            }
            const peer_handle handle{entry->slot, entry->label.generation};
            ASSERT_TRUE(handle == peer.handle.value_or(handle)) << name << " has a new slot or generation";
            ASSERT_TRUE(handle != peer.replaced_handle) << name << " was not replaced";
            peer.handle = handle;
        }
    }

private:
    using peer_handle = std::pair<shm::slot_id, std::uint32_t>;

    struct expected_peer {
        peer_settings settings;
        std::optional<peer_handle> handle;
        std::optional<peer_handle> replaced_handle;
    };
    using peer_map = std::map<std::string, expected_peer>;

    static constexpr auto get_fields = [](const peer_settings& peer) {
        return std::tie(peer.address, peer.interval, peer.detector, peer.speedup, peer.watches_services,
                        peer.origin, peer.protocol);
    };

    static peer_settings derive_settings(peer_settings peer, const std::string& name,
                                         const net::endpoint& address, shm::peer_origin origin) {
        peer.name = name;
        peer.address = address;
        peer.origin = origin;
        return peer;
    }

    /// Returns the settings of the service `name` if its node is in `peers` and has its services watched.
    static std::optional<peer_settings> find_offered_settings(const peer_map& peers,
                                                              const std::string& name) {
        const auto node = peers.find(name.substr(0, name.find('/')));
        if (node == peers.end() || !node->second.settings.watches_services) return std::nullopt;
        return derive_settings(node->second.settings, name, node->second.settings.address,
                               shm::peer_origin::offered);
    }

    static bool is_replacement(const peer_settings& previous, const peer_settings& next) {
        if (previous.protocol != next.protocol) return true;
        if (next.protocol == bfd::protocol) return previous.address != next.address;
        return next.name.find('/') == std::string::npos && previous.watches_services != next.watches_services;
    }

    peer_map peers_;
};

}  // namespace systole::test
