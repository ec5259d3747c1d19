#pragma once

#include <unordered_map>

#include "engine/protocols/bfd/status.hpp"

namespace systole {

/// A snapshot of the BFD sessions in a segment, by slot. For any thread but a poll thread.
class bfd_status_reader {
public:
    /// Reads every session once, so the cost grows with the node's session capacity.
    explicit bfd_status_reader(const shm::segment& segment) {
        for (const shm::bfd_detail& detail : segment.bfd_details) {
            if (const auto status = read_bfd_status(detail))
                sessions_.insert_or_assign(status->slot, *status);
        }
    }

    /// Returns nothing for a peer of another protocol, or one whose session the shard has not opened yet.
    [[nodiscard]] std::optional<bfd_status> find(shm::slot_id slot) const {
        const auto position = sessions_.find(slot);
        return position != sessions_.end() ? std::optional{position->second} : std::nullopt;
    }

private:
    std::unordered_map<shm::slot_id, bfd_status> sessions_;
};

}  // namespace systole
