#pragma once

#include <optional>

#include "engine/os/mapping.hpp"
#include "engine/protocols/native/subscription.hpp"
#include "engine/shm/index_hash_table.hpp"

namespace systole {

/// Identifies something that a shard sends heartbeats for: its node, a service or a generated peer.
enum class identity_id : std::uint32_t {};

using subscription_index = std::uint32_t;

/// Everything needed to send a stream message, in one cache line.
struct alignas(64) subscription {
    native::cipher_block mac_state;
    native::stream_token token;
    native::incarnation_id incarnation;
    net::endpoint monitor;
    native::message_type status;
    std::uint8_t repeat_count : 4;  ///< remaining repeats of a notice
    bool is_ramping : 1;            ///< the interval may change with each heartbeat
    std::uint8_t cipher : 3;
    identity_id identity;
    std::uint32_t interval_us;  ///< the announced interval; 0 if the stream has ended
    std::uint32_t sequence;

    [[nodiscard]] native::stream_key get_key() const noexcept {
        return {mac_state, native::cipher_id{cipher}};
    }
    [[nodiscard]] native::microseconds get_interval() const noexcept {
        return native::microseconds{interval_us};
    }
};

static_assert(sizeof(subscription) == 64);
static_assert(native::stream_ciphers::capacity <= 1 << 3, "subscription::cipher has 3 bits");

/// The subject of a subscription. A monitor may watch one node under several names at once.
struct subscription_target {
    identity_id identity;
    std::uint32_t alias = 0;  ///< the hash of the node name in the request
};

/// A shard's subscriptions, indexed by monitor and target, and listed by identity. Only the constructor
/// allocates, and pages are touched only as the table fills. Poll thread only.
class subscription_table {
public:
    subscription_table(std::size_t capacity, std::size_t identity_count, std::uint64_t hash_seed);

    [[nodiscard]] std::optional<subscription_index> find(const net::endpoint& monitor,
                                                         subscription_target target) const noexcept;

    /// Adds a subscription, which must be new, with an interval of 0. Returns nullopt if the table is full.
    std::optional<subscription_index> insert(const net::endpoint& monitor,
                                             subscription_target target) noexcept;

    /// Frees `index`, which must be in use, for a later insert().
    void erase(subscription_index index) noexcept;

    /// Calls `visit(index)` for each subscription to `identity`. `visit` must not insert or erase.
    void for_each_subscription(identity_id identity, const auto& visit) const noexcept {
        for (link cursor = identity_heads_[static_cast<std::size_t>(identity)]; cursor != 0;
             cursor = metadata_[cursor - 1].next_sibling)
            visit(cursor - 1);
    }

    subscription& operator[](subscription_index index) const noexcept { return subscriptions_[index]; }
    [[nodiscard]] subscriber_state& get_subscriber(subscription_index index) const noexcept {
        return metadata_[index].subscriber;
    }

    [[nodiscard]] std::uint32_t get_alias(subscription_index index) const noexcept {
        return metadata_[index].alias;
    }

    /// The identity's work counter at the last heartbeat.
    [[nodiscard]] std::uint32_t& get_last_work_count(subscription_index index) const noexcept {
        return metadata_[index].last_work_count;
    }

    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// Every index that has been used is below this. A free entry has an interval of 0.
    [[nodiscard]] subscription_index get_high_water_mark() const noexcept { return high_water_mark_; }

private:
    using link = std::uint32_t;  // an index plus one, so that zeroed memory is empty

    struct subscription_metadata {
        subscriber_state subscriber;
        link next_in_bucket;  // or in the free list
        link next_sibling;
        link previous_sibling;
        std::uint32_t last_work_count;
        std::uint32_t alias;
    };

    [[nodiscard]] std::uint64_t compute_hash(const net::endpoint& monitor,
                                             identity_id identity) const noexcept;
    [[nodiscard]] index_hash_table<&subscription_metadata::next_in_bucket> get_hash_table() const noexcept {
        return {buckets_.to_span(), metadata_.to_span()};
    }

    os::page_array<subscription> subscriptions_;
    os::page_array<subscription_metadata> metadata_;
    os::page_array<link> buckets_;
    os::page_array<link> identity_heads_;
    std::uint64_t hash_seed_;
    link free_list_head_ = 0;
    std::uint32_t size_ = 0;
    subscription_index high_water_mark_ = 0;
};

}  // namespace systole
