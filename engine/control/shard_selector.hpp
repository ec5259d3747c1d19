#pragma once

#include "engine/control/peer_store.hpp"

namespace systole {

/// Chooses shards for new peers, within the limits of each shard and protocol. It counts its own choices, and
/// reads the store only when it is constructed. Control thread only.
class shard_selector {
public:
    explicit shard_selector(const peer_store& store);

    /// Counts `peer`, which is about to be removed, as gone.
    void release_slot(const shm::peer_entry& peer) noexcept;

    /// Returns the index of the shard that `peer` requires, or else of the one with the most free capacity.
    /// Throws `request_error` if it is full. Peers that require a shard must be selected first, so that the
    /// others cannot take their slots. `pending_count` is the number of peers of this kind that are still to
    /// be added, including this one, and is used only in the error message.
    std::uint8_t select_shard(const peer_settings& peer, std::size_t pending_count);

private:
    struct shard_usage {
        std::size_t free_slot_count;
        std::array<std::size_t, protocol_list::size> peer_counts;
    };

    shm::segment_geometry geometry_;
    std::vector<shard_usage> shards_;
};

}  // namespace systole
