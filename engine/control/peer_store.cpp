#include "engine/control/peer_store.hpp"

#include <cassert>

namespace systole {

peer_store::peer_store(const shm::segment& segment, std::span<shard_proxy> proxies)
    : segment_{segment}, profile_refs_{segment.geometry.get_slot_count()} {
    assert(proxies.size() == segment.geometry.shard_count);
    for (shard_proxy& proxy : proxies)
        shards_.push_back({&proxy, slot_allocator{segment.geometry.slots_per_shard}});
}

peer_settings peer_store::get_settings(const shm::peer_entry& peer) const {
    const profile::key& profile_key = profiles_[get_profile_ref(peer.slot)].get_key();
    const auto options = options_.find(peer.slot);
    const auto host = hosts_.find(peer.slot);
    return {.name = std::string{peer.label.name.view()},
            .address = peer.label.address,
            .interval = profile_key.interval,
            .detector = profile_key.detector,
            .speedup = profile_key.speedup,
            .watches_services = profile_key.watches_services,
            .origin = peer.label.origin,
            .protocol = peer.label.protocol,
            .options = options != options_.end() ? options->second : nullptr,
            .host = host != hosts_.end() ? host->second->name : std::string{}};
}

std::optional<shm::slot_id> peer_store::find_by_unique_key(const std::string& key) const {
    const auto position = slots_by_unique_key_.find(key);
    return position != slots_by_unique_key_.end() ? std::optional{position->second} : std::nullopt;
}

std::vector<shm::slot_id> peer_store::list_peers_of_host(const resolved_host& host) const {
    std::vector<shm::slot_id> slots;
    for (auto position = slots_by_host_.lower_bound({&host, shm::slot_id{}});
         position != slots_by_host_.end() && position->first == &host; ++position)
        slots.push_back(position->second);
    return slots;
}

std::vector<std::string> peer_store::list_offered_services(const std::string& node_name) const {
    if (offered_names_.empty()) return {};
    return {offered_names_.lower_bound(node_name + '/'),
            offered_names_.lower_bound(node_name + static_cast<char>('/' + 1))};
}

profile_reservation peer_store::reserve_profile(const peer_settings& peer) {
    profile_reservation reservation = reserve_profile_without_window(peer);
    reservation.allocate_window();
    return reservation;
}

profile_reservation peer_store::reserve_profile_without_window(const peer_settings& peer) {
    return {profiles_, profiles_.acquire_profile(profile::key::from_settings(peer))};
}

bool peer_store::try_add(peer_assignment& assignment, duration start_jitter, instant now) {
    const peer_settings& settings = *assignment.settings;
    assert(assignment.reserved_profile && !find(settings.name));
    shard_state& state = shards_[assignment.shard_index];
    if (!state.proxy->can_submit_peer_command()) return false;
    if (!assignment.reserved_profile.has_window()) {
        release_retired();
        if (!assignment.reserved_profile.get_profile().has_free_window()) return false;
        assignment.reserved_profile.allocate_window();
    }
    const auto peer = state.slots.allocate(state.proxy->get_processed_count(), now);
    if (!peer) return false;

    const shm::slot_id slot = segment_.geometry.to_slot(assignment.shard_index, *peer);
    const std::uint32_t generation = std::max(get_entry(slot).label.generation + 1, 1U);
    // Storing only a change keeps these pages untouched in a fleet with one profile and no windows.
    if (const profile_ref reference = assignment.reserved_profile.detach();
        get_profile_ref(slot) != reference)
        get_profile_ref(slot) = reference;
    exchange_options(slot, settings.options);
    add_to_indexes(slot, settings, std::move(assignment.host));
    ++state.peer_counts[static_cast<std::size_t>(settings.protocol)];
    const shm::peer_label label{.name = shm::name_text::from_string(settings.name),
                                .generation = generation,
                                .address = settings.address,
                                .is_listed = 1,
                                .protocol = settings.protocol,
                                .origin = settings.origin};
    shm::insert_peer(segment_, slot, label);
    protocol_list::visit(settings.protocol, [&]<class Protocol>(Protocol) {
        state.proxy->submit_peer_command(
            command::add_peer<typename Protocol::module_type>{
                {*peer, Protocol::make_parameters(settings), start_jitter}, get_detector(slot), generation},
            std::nullopt, Protocol::get_min_interval(settings));
    });
    return true;
}

bool peer_store::try_update(peer_assignment& assignment, duration start_jitter) {
    const peer_settings& settings = *assignment.settings;
    const shm::slot_id slot = assignment.slot;
    shard_state& state = shards_[segment_.geometry.get_shard_index(slot)];
    if (!state.proxy->can_submit_peer_command()) return false;

    shm::peer_entry entry = get_entry(slot);
    const peer_settings previous = get_settings(entry);
    const settings_difference difference = compare_settings(previous, settings);
    assert(entry.label.is_listed && previous.name == settings.name &&
           difference != settings_difference::requires_replacement);
    remove_from_indexes(slot, previous);
    add_to_indexes(slot, settings, std::move(assignment.host));
    entry.label.address = settings.address;
    entry.label.origin = settings.origin;
    shm::peer_detail& detail = segment_.get_detail(slot);
    detail.lock.write([&] { detail.label.set(entry.label); });
    if (difference == settings_difference::none) return true;  // only the origin or the host name changed

    retired_resources retired{.options = exchange_options(slot, settings.options)};
    if (assignment.reserved_profile)
        retired.retired_profile = exchange_profile(slot, std::move(assignment.reserved_profile));
    protocol_list::visit(settings.protocol, [&]<class Protocol>(Protocol) {
        command::update_peer<typename Protocol::module_type> update{
            {segment_.geometry.get_peer_index(slot), Protocol::make_parameters(settings), start_jitter}};
        if (previous.address != settings.address) update.change.previous_address = previous.address;
        if (retired.retired_profile) update.detector = get_detector(slot);
        state.proxy->submit_peer_command(update, Protocol::get_min_interval(previous),
                                         Protocol::get_min_interval(settings));
    });
    retired.command_number = state.proxy->get_submitted_count();
    state.retired.push_back(std::move(retired));
    return true;
}

bool peer_store::try_remove(shm::slot_id slot, instant now) {
    shard_state& state = shards_[segment_.geometry.get_shard_index(slot)];
    if (!state.proxy->can_submit_peer_command()) return false;

    assert(get_entry(slot).label.is_listed);
    const peer_settings settings = get_settings(get_entry(slot));
    const peer_index peer = segment_.geometry.get_peer_index(slot);
    const duration min_interval = protocol_list::visit(
        settings.protocol, [&](auto protocol) { return protocol.get_min_interval(settings); });
    state.proxy->submit_peer_command(command::remove_peer{peer}, min_interval, std::nullopt);
    const std::uint64_t command_number = state.proxy->get_submitted_count();
    state.retired.push_back(
        {command_number, {profiles_, get_profile_ref(slot)}, exchange_options(slot, nullptr)});
    state.slots.free(peer, command_number, now);
    --state.peer_counts[static_cast<std::size_t>(settings.protocol)];
    remove_from_indexes(slot, settings);
    shm::erase_peer(segment_, slot);
    return true;
}

void peer_store::release_retired() {
    for (shard_state& state : shards_) {
        while (!state.retired.empty() &&
               state.retired.front().command_number <= state.proxy->get_processed_count())
            state.retired.pop_front();
    }
}

command::detector_assignment peer_store::get_detector(shm::slot_id slot) const noexcept {
    const profile_ref reference = get_profile_ref(slot);
    return {&profiles_[reference].get_spec(), profiles_[reference].get_window(reference.window_index)};
}

profile_reservation peer_store::exchange_profile(shm::slot_id slot,
                                                 profile_reservation reservation) noexcept {
    return {profiles_, std::exchange(get_profile_ref(slot), reservation.detach())};
}

std::shared_ptr<const void> peer_store::exchange_options(shm::slot_id slot,
                                                         std::shared_ptr<const void> options) {
    if (options) return std::exchange(options_[slot], std::move(options));
    const auto map_node = options_.extract(slot);
    return map_node ? std::move(map_node.mapped()) : nullptr;
}

void peer_store::add_to_indexes(shm::slot_id slot, const peer_settings& peer,
                                std::shared_ptr<const resolved_host> host) {
    assert((host != nullptr) == !peer.host.empty());
    if (host) {
        slots_by_host_.emplace(host.get(), slot);
        hosts_.emplace(slot, std::move(host));
    }
    if (std::string key = get_unique_key(peer); !key.empty())
        slots_by_unique_key_.emplace(std::move(key), slot);
    enrolled_count_ += peer.origin == shm::peer_origin::enrolled;
    if (peer.origin == shm::peer_origin::offered) offered_names_.insert(peer.name);
}

void peer_store::remove_from_indexes(shm::slot_id slot, const peer_settings& peer) {
    if (const auto host = hosts_.extract(slot)) slots_by_host_.erase({host.mapped().get(), slot});
    slots_by_unique_key_.erase(get_unique_key(peer));
    enrolled_count_ -= peer.origin == shm::peer_origin::enrolled;
    offered_names_.erase(peer.name);
}

}  // namespace systole
