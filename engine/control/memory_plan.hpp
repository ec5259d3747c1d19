#pragma once

#include "engine/control/profile_pool.hpp"
#include "engine/protocols/protocol_list.hpp"

namespace systole {

/// Adds up the memory that a change of peers will take, so that it can be refused before it begins.
class memory_plan {
public:
    /// Counts a peer that is added, with its detector's window.
    void add_peer(const peer_settings& peer) {
        table_bytes_ += peer_table::bytes_per_peer + protocol_list::visit(peer.protocol, [](auto protocol) {
                            return protocol.bytes_per_peer;
                        });
        add_host(peer);
        add_window(peer);
    }

    /// Counts the entries for the peer's host name, if it has one.
    void add_host(const peer_settings& peer) noexcept {
        heap_bytes_ += peer.host.empty() ? 0 : bytes_per_host_name;
    }

    /// Counts a window for the peer's detector.
    void add_window(const peer_settings& peer) {
        ++peer_count_by_profile_[profile::key::from_settings(peer)];
    }

    /// The total, given the free windows in `profiles`. Throws std::invalid_argument for a bad detector.
    [[nodiscard]] os::memory_requirement get_requirement(const profile_pool& profiles = {}) const {
        os::memory_requirement requirement{.resident_bytes = table_bytes_ + heap_bytes_,
                                           .mapped_bytes = heap_bytes_};
        for (const auto& [profile_key, peer_count] : peer_count_by_profile_)
            requirement += profiles.compute_memory_need(profile_key, peer_count);
        return requirement;
    }

private:
    static constexpr std::size_t bytes_per_host_name = 1024;

    std::size_t table_bytes_ = 0;  // in tables that are already mapped
    std::size_t heap_bytes_ = 0;
    std::map<profile::key, std::size_t> peer_count_by_profile_;
};

}  // namespace systole
