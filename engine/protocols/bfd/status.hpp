#pragma once

#include "engine/protocols/bfd/authentication.hpp"
#include "engine/shm/layout.hpp"

namespace systole {

/// The state of a BFD session on the wire, as `systole status` shows it. The verdict is in the peer's record.
struct bfd_status {
    shm::slot_id slot;
    std::uint32_t generation;  ///< of the peer in `slot`; zero for an unused session
    bfd::session_parameters local;
    bfd::session_parameters remote;  ///< from the last packet received
    net::ip_address local_address;
    duration tx_interval;
    duration rx_interval;
    duration detection_time;
    duration max_rx_gap;                   ///< since the session or its timers last changed
    std::uint32_t flap_count;              ///< how often the session has left Up
    bfd::diagnostic last_down_diagnostic;  ///< why the session last left Up
    bfd::auth_type auth;
    std::uint8_t is_multihop;  ///< not bool, since a damaged segment may hold any value
    std::uint8_t is_passive;
};

static_assert(sizeof(bfd_status) == sizeof(shm::bfd_status_words));
static_assert(offsetof(bfd_status, local) == 8 && offsetof(bfd_status, tx_interval) == 56 &&
              offsetof(bfd_status, flap_count) == 88);

/// Any thread. Returns nothing for an unused session, or if its shard stopped in the middle of a write.
inline std::optional<bfd_status> read_bfd_status(const shm::bfd_detail& detail) noexcept {
    shm::bfd_status_words words{};
    if (!detail.lock.read([&] { words = detail.status.get(); })) return std::nullopt;
    const auto status = std::bit_cast<bfd_status>(words);
    return status.generation != 0 ? std::optional{status} : std::nullopt;
}

}  // namespace systole
