#include "engine/control/node.hpp"

namespace systole {
namespace {

/// Peers that require a shard do not spread evenly, so a node that has any gives each shard this many more
/// slots than the fullest needs.
constexpr std::uint32_t constrained_spare_slot_count = 256;

std::vector<shard_proxy> make_shards(const shm::segment& segment, const node_settings& settings,
                                     net::random_stream& random, instant now) {
    shard::module_settings module_settings;
    std::get<native_module::settings>(module_settings) = {settings.keys, settings.identity_settings,
                                                          native::monitor_id{random.next()}};
    std::vector<shard_proxy> proxies;
    proxies.reserve(segment.geometry.shard_count);
    for (std::uint32_t shard_index = 0; shard_index < segment.geometry.shard_count; ++shard_index)
        proxies.emplace_back(std::make_unique<shard>(segment, static_cast<std::uint8_t>(shard_index),
                                                     settings.queue_depth, module_settings, random.split(),
                                                     now));
    return proxies;
}

}  // namespace

node::node(const shm::segment& segment, const node_settings& settings, std::span<const peer_settings> peers,
           net::random_stream random, instant now)
    : proxies_{make_shards(segment, settings, random, now)},
      registry_{segment, proxies_, settings.environment} {
    registry_.add_initial_peers(peers, now);
}

shm::segment_geometry node::compute_geometry(std::span<const peer_settings> peers,
                                             std::size_t spare_slot_count, std::size_t shard_count) {
    assert(shard_count >= 1 && shard_count <= shm::max_shards);
    shm::segment_geometry geometry{.shard_count = static_cast<std::uint32_t>(shard_count)};
    std::size_t unconstrained_count = spare_slot_count;
    std::array<std::array<std::uint32_t, shm::max_shards>, protocol_list::size> constrained_counts{};
    for (const peer_settings& peer : peers) {
        const auto required_shard = get_required_shard(peer, geometry.shard_count);
        required_shard ? ++constrained_counts[static_cast<std::size_t>(peer.protocol)][*required_shard]
                       : ++unconstrained_count;
    }
    std::uint32_t constrained_slot_count = 0;
    for (const auto& counts : constrained_counts) constrained_slot_count += std::ranges::max(counts);
    if (constrained_slot_count > 0) constrained_slot_count += constrained_spare_slot_count;
    geometry.reserved_slots_per_shard = constrained_slot_count;
    geometry.slots_per_shard = static_cast<std::uint32_t>(std::max<std::size_t>(
                                   1, (unconstrained_count + shard_count - 1) / shard_count)) +
                               constrained_slot_count;
    for (std::uint8_t id = 0; id < protocol_list::size; ++id)
        protocol_list::visit(net::protocol_id{id}, [&](auto protocol) {
            protocol.reserve_capacity(geometry, std::ranges::max(constrained_counts[id]));
        });
    return geometry;
}

}  // namespace systole
