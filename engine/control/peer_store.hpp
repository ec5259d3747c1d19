#pragma once

#include <set>
#include <unordered_map>

#include "engine/control/change_plan.hpp"
#include "engine/control/shard_proxy.hpp"
#include "engine/control/slot_allocator.hpp"
#include "engine/shm/name_index.hpp"

namespace systole {

/// The registry's storage: the labels in the segment, the slots, profiles and protocol options of the peers,
/// and indexes over them. It tells the shards of each change. It validates nothing and has no policy, so only
/// `peer_registry` may change it. Control thread only.
class peer_store {
public:
    /// `segment` has no peers yet. `proxies`, one for each shard, must outlive the store.
    peer_store(const shm::segment& segment, std::span<shard_proxy> proxies);

    [[nodiscard]] const shm::segment& get_segment() const noexcept { return segment_; }
    [[nodiscard]] std::optional<shm::peer_entry> find(std::string_view name) const noexcept {
        return find_peer(segment_, name);
    }

    /// These take the slot of an existing peer.
    [[nodiscard]] shm::peer_entry get_entry(shm::slot_id slot) const noexcept {
        return {slot, segment_.get_detail(slot).label.get()};
    }
    [[nodiscard]] peer_settings get_settings(const shm::peer_entry& peer) const;

    [[nodiscard]] const profile& get_profile(shm::slot_id slot) const noexcept {
        return profiles_[get_profile_ref(slot)];
    }

    /// The slot of the peer for which its protocol's `get_unique_key` returned `key`.
    [[nodiscard]] std::optional<shm::slot_id> find_by_unique_key(const std::string& key) const;

    /// The peers whose address is resolved from `host`.
    [[nodiscard]] std::vector<shm::slot_id> list_peers_of_host(const resolved_host& host) const;

    /// The names of the peers with the origin `offered` that are services of the node `node_name`.
    [[nodiscard]] std::vector<std::string> list_offered_services(const std::string& node_name) const;

    [[nodiscard]] bool has_offered_services(const std::string& node_name) const {
        return !list_offered_services(node_name).empty();
    }

    [[nodiscard]] std::size_t get_enrolled_count() const noexcept { return enrolled_count_; }
    [[nodiscard]] bool has_discovered_peers() const noexcept {
        return enrolled_count_ > 0 || !offered_names_.empty();
    }

    [[nodiscard]] std::size_t get_free_slot_count(std::size_t shard_index) const noexcept {
        return shards_[shard_index].slots.get_free_count();
    }
    [[nodiscard]] std::size_t get_peer_count(std::size_t shard_index,
                                             net::protocol_id protocol) const noexcept {
        return shards_[shard_index].peer_counts[static_cast<std::size_t>(protocol)];
    }

    /// How many more peers of `protocol` the shard can take.
    [[nodiscard]] std::size_t get_free_capacity(std::size_t shard_index,
                                                net::protocol_id protocol) const noexcept {
        return std::min(get_free_slot_count(shard_index),
                        get_capacity(protocol, segment_.geometry) - get_peer_count(shard_index, protocol));
    }

    [[nodiscard]] const profile_pool& get_profiles() const noexcept { return profiles_; }

    /// Throws std::invalid_argument for a bad detector, and std::system_error if its window cannot be mapped.
    profile_reservation reserve_profile(const peer_settings& peer);

    /// If the result still has no window in `try_add`, that waits for a removed peer's window.
    profile_reservation reserve_profile_without_window(const peer_settings& peer);

    /// These return false, and change nothing, until the shard has processed more of its commands. They take
    /// the reservations out of `assignment`. An addition needs a free name and a free slot on its shard.
    bool try_add(peer_assignment& assignment, duration start_jitter, instant now);
    bool try_update(peer_assignment& assignment, duration start_jitter);
    bool try_remove(shm::slot_id slot, instant now);

    /// Frees the profiles and options that the shards have stopped using.
    void release_retired();

private:
    /// What a shard may use until it has processed the command numbered `command_number`.
    struct retired_resources {
        std::uint64_t command_number;
        profile_reservation retired_profile;
        std::shared_ptr<const void> options;
    };

    struct shard_state {
        shard_proxy* proxy;
        slot_allocator slots;
        std::array<std::size_t, protocol_list::size> peer_counts{};
        std::deque<retired_resources> retired;
    };

    [[nodiscard]] profile_ref& get_profile_ref(shm::slot_id slot) const noexcept {
        return profile_refs_[static_cast<std::size_t>(slot)];
    }
    [[nodiscard]] command::detector_assignment get_detector(shm::slot_id slot) const noexcept;

    /// These return what they replace.
    profile_reservation exchange_profile(shm::slot_id slot, profile_reservation reservation) noexcept;
    std::shared_ptr<const void> exchange_options(shm::slot_id slot, std::shared_ptr<const void> options);

    void add_to_indexes(shm::slot_id slot, const peer_settings& peer,
                        std::shared_ptr<const resolved_host> host);
    void remove_from_indexes(shm::slot_id slot, const peer_settings& peer);

    shm::segment segment_;
    profile_pool profiles_;
    os::page_array<profile_ref> profile_refs_;
    std::deque<shard_state> shards_;  // their retired reservations refer to `profiles_`

    // Most peers have no entry in any of these.
    std::unordered_map<shm::slot_id, std::shared_ptr<const void>> options_;
    std::unordered_map<shm::slot_id, std::shared_ptr<const resolved_host>> hosts_;
    std::set<std::pair<const resolved_host*, shm::slot_id>> slots_by_host_;
    std::unordered_map<std::string, shm::slot_id> slots_by_unique_key_;
    std::size_t enrolled_count_ = 0;
    std::set<std::string> offered_names_;  // sorted, so the services of a node are adjacent
};

}  // namespace systole
