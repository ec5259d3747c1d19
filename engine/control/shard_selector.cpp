#include "engine/control/shard_selector.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "engine/control/request_error.hpp"

namespace systole {

shard_selector::shard_selector(const peer_store& store)
    : geometry_{store.get_segment().geometry}, shards_(geometry_.shard_count) {
    for (std::size_t shard_index = 0; shard_usage & usage : shards_) {
        usage.free_slot_count = store.get_free_slot_count(shard_index);
        for (std::uint8_t protocol = 0; protocol < protocol_list::size; ++protocol)
            usage.peer_counts[protocol] = store.get_peer_count(shard_index, net::protocol_id{protocol});
        ++shard_index;
    }
}

void shard_selector::release_slot(const shm::peer_entry& peer) noexcept {
    shard_usage& usage = shards_[geometry_.get_shard_index(peer.slot)];
    ++usage.free_slot_count;
    --usage.peer_counts[static_cast<std::size_t>(peer.label.protocol)];
}

std::uint8_t shard_selector::select_shard(const peer_settings& peer, std::size_t pending_count) {
    const auto protocol_index = static_cast<std::size_t>(peer.protocol);
    const std::size_t protocol_capacity = get_capacity(peer.protocol, geometry_);
    const auto get_free_capacity = [&](const shard_usage& usage) {
        return std::min(usage.free_slot_count, protocol_capacity - usage.peer_counts[protocol_index]);
    };
    const auto required_shard = get_required_shard(peer, geometry_.shard_count);
    shard_usage& usage =
        required_shard ? shards_[*required_shard] : *std::ranges::max_element(shards_, {}, get_free_capacity);
    if (get_free_capacity(usage) == 0) {
        throw request_error{
            ENOSPC,
            required_shard
                ? fmt::format("cannot add \"{}\": shard {} is full with {} {} peers; list the peer in the "
                              "configuration and restart systoled",
                              peer.name, *required_shard, usage.peer_counts[protocol_index],
                              lookup_name(shm::protocol_names, peer.protocol))
                : fmt::format("the node has capacity for {} peers and would need {}; raise `capacity` and "
                              "restart systoled",
                              geometry_.get_capacity(), geometry_.get_capacity() + pending_count)};
    }
    --usage.free_slot_count;
    ++usage.peer_counts[protocol_index];
    return static_cast<std::uint8_t>(&usage - shards_.data());
}

}  // namespace systole
