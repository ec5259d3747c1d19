#include "engine/protocols/native/subscription_table.hpp"

#include <cassert>

namespace systole {

subscription_table::subscription_table(std::size_t capacity, std::size_t identity_count,
                                       std::uint64_t hash_seed)
    : subscriptions_{capacity},
      metadata_{capacity},
      buckets_{capacity},
      identity_heads_{identity_count},
      hash_seed_{hash_seed} {}

std::uint64_t subscription_table::compute_hash(const net::endpoint& monitor,
                                               identity_id identity) const noexcept {
    const std::uint64_t hash_input = std::uint64_t{monitor.port} << 32 | static_cast<std::uint32_t>(identity);
    return monitor.address.hash(hash_seed_ ^ hash_input);
}

std::optional<subscription_index> subscription_table::find(const net::endpoint& monitor,
                                                           subscription_target target) const noexcept {
    return get_hash_table().find(compute_hash(monitor, target.identity), [&](subscription_index index) {
        const subscription& candidate = subscriptions_[index];
        return candidate.identity == target.identity && candidate.monitor == monitor &&
               metadata_[index].alias == target.alias;
    });
}

std::optional<subscription_index> subscription_table::insert(const net::endpoint& monitor,
                                                             subscription_target target) noexcept {
    assert(!find(monitor, target));
    const identity_id identity = target.identity;
    if (size_ == subscriptions_.size()) return std::nullopt;
    ++size_;
    const link new_link = free_list_head_ != 0
                              ? std::exchange(free_list_head_, metadata_[free_list_head_ - 1].next_in_bucket)
                              : ++high_water_mark_;
    link& head = identity_heads_[static_cast<std::size_t>(identity)];
    if (head != 0) metadata_[head - 1].previous_sibling = new_link;
    subscriptions_[new_link - 1] = {.monitor = monitor, .identity = identity};
    metadata_[new_link - 1] = {.next_sibling = std::exchange(head, new_link), .alias = target.alias};
    get_hash_table().insert(compute_hash(monitor, identity), new_link - 1);
    return new_link - 1;
}

void subscription_table::erase(subscription_index index) noexcept {
    assert(index < high_water_mark_ && size_ > 0);
    const subscription& entry = subscriptions_[index];
    subscription_metadata& metadata = metadata_[index];
    get_hash_table().erase(compute_hash(entry.monitor, entry.identity), index);
    metadata.next_in_bucket = std::exchange(free_list_head_, index + 1);

    if (metadata.next_sibling != 0)
        metadata_[metadata.next_sibling - 1].previous_sibling = metadata.previous_sibling;
    (metadata.previous_sibling != 0 ? metadata_[metadata.previous_sibling - 1].next_sibling
                                    : identity_heads_[static_cast<std::size_t>(entry.identity)]) =
        metadata.next_sibling;
    --size_;
}

}  // namespace systole
