#pragma once

#include <cassert>
#include <vector>

#include "engine/net/ip.hpp"
#include "engine/os/mapping.hpp"
#include "engine/shm/broadcast_ring.hpp"
#include "engine/time/time.hpp"

namespace systole::drivers {

/// An address-to-MAC mapping from a received ARP or neighbour discovery message.
struct neighbour_binding {
    net::ip_address address;
    net::mac_address mac;
    bool should_create_entry;  ///< otherwise only an existing entry is updated
    bool can_override;         ///< may replace a different MAC address
    instant rx_time;
};

/// Shares neighbour bindings between the stacks of a port, because a reply may arrive on any queue. Each
/// stack publishes to its own broadcast ring and never blocks. One that is overrun resolves the address
/// again.
class neighbour_updates {
public:
    explicit neighbour_updates(std::size_t queue_count) : rings_{queue_count} {}

    /// The producer and consumer for one queue, used by the thread that polls it. `updates` must outlive it.
    class subscription {
    public:
        subscription(neighbour_updates& updates, std::size_t queue)
            : updates_{&updates}, queue_{queue}, cursors_(updates.rings_.size()) {
            assert(queue < cursors_.size());
        }

        /// The increment releases the entry, and `poll_updates` acquires it.
        void publish(const neighbour_binding& update) noexcept {
            updates_->rings_[queue_].push(update);
            updates_->update_count_.fetch_add(1, std::memory_order_release);
        }

        void poll_updates(const auto& handler) noexcept {
            const std::uint64_t count = updates_->update_count_.load(std::memory_order_acquire);
            if (std::exchange(last_count_, count) == count) return;
            for (std::size_t queue = 0; queue < cursors_.size(); ++queue) {
                if (queue == queue_) continue;
                for (neighbour_binding update{};
                     updates_->rings_[queue].read(cursors_[queue], update) == shm::ring_result::entry;)
                    handler(update);
            }
        }

    private:
        neighbour_updates* updates_;
        std::size_t queue_;
        std::vector<std::uint64_t> cursors_;
        std::uint64_t last_count_ = 0;
    };

private:
    os::page_array<shm::broadcast_ring<neighbour_binding, 1024>> rings_;
    alignas(128) std::atomic<std::uint64_t> update_count_ = 0;
};

}  // namespace systole::drivers
