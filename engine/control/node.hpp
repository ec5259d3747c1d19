#pragma once

#include "engine/control/peer_registry.hpp"

namespace systole {

struct node_settings {
    net::key_ring keys;
    identity_table identity_settings;
    std::size_t queue_depth = 0;  ///< the queue depth of each shard's driver
    registry_environment environment;
};

/// A node without its threads and drivers: the shards and the registry of their peers. It does no I/O, so the
/// daemon, the swarm, the simulation and the benchmarks all run this class. Control thread only.
class node {
public:
    /// `segment` must be zeroed but for its header, and must outlive the node. `peers` are in the shards when
    /// this returns. It throws as `peer_registry::add_initial_peers` does.
    node(const shm::segment& segment, const node_settings& settings, std::span<const peer_settings> peers,
         net::random_stream random, instant now);

    [[nodiscard]] peer_registry& get_registry() noexcept { return registry_; }
    [[nodiscard]] const peer_registry& get_registry() const noexcept { return registry_; }
    [[nodiscard]] const shm::segment& get_segment() const noexcept {
        return registry_.get_store().get_segment();
    }

    [[nodiscard]] std::size_t get_shard_count() const noexcept { return proxies_.size(); }
    [[nodiscard]] shard_proxy& get_proxy(std::size_t shard_index) noexcept { return proxies_[shard_index]; }

    /// For the shard's poll thread.
    [[nodiscard]] shard& get_shard(std::size_t shard_index) const noexcept {
        return proxies_[shard_index].get_shard();
    }

    /// Submits `make_command(peer_index)`, a protocol's command, to the shard that owns the peer `name`.
    /// Returns false if its queue is full. Throws std::bad_optional_access if there is no such peer.
    bool submit_peer_command(std::string_view name, const auto& make_command) {
        const shm::segment_geometry& geometry = get_segment().geometry;
        const shm::slot_id slot = registry_.get_store().find(name).value().slot;
        return proxies_[geometry.get_shard_index(slot)].submit(make_command(geometry.get_peer_index(slot)));
    }

    /// Whether the shards have processed every command.
    [[nodiscard]] bool is_idle() const noexcept {
        return std::ranges::all_of(proxies_, &shard_proxy::is_idle);
    }

    /// The geometry for `peers` and `spare_slot_count` more, on `shard_count` shards.
    static shm::segment_geometry compute_geometry(std::span<const peer_settings> peers,
                                                  std::size_t spare_slot_count, std::size_t shard_count);

private:
    std::vector<shard_proxy> proxies_;
    peer_registry registry_;
};

}  // namespace systole
