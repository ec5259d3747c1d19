#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "drivers/ip_stack/address_set.hpp"
#include "drivers/ip_stack/neighbour_cache.hpp"
#include "drivers/ip_stack/session_route_cache.hpp"

namespace systole::drivers {

/// The tables of one `ip_stack` that grow when listeners are opened.
///
/// The control thread builds a new snapshot and leaves it in a one-element mailbox, from which the poll
/// thread takes it with one atomic exchange. The control thread owns and frees all snapshots. At most two
/// exist between calls: the latest, and the one that the poll thread may still be using.
class session_tables {
public:
    struct snapshot {
        address_set session_addresses;                     ///< the local addresses of all sessions
        std::vector<net::ip_address> announced_addresses;  ///< the listen address, then the first others
        std::size_t session_count = 0;                     ///< an upper bound, used to size the caches

        // Only the poll thread modifies the caches. Snapshots share one until it has to grow.
        std::shared_ptr<session_route_cache> routes;
        std::shared_ptr<neighbour_cache> neighbours;
    };

    /// The neighbour cache starts with the size of the subnet, and never exceeds `neighbour_capacity` hosts.
    session_tables(const net::ip_address& listen_address, unsigned prefix_length,
                   std::size_t neighbour_capacity);

    /// Control thread. Returns the latest snapshot extended by one session for each of `local_endpoints`,
    /// and changes nothing. Throws if memory cannot be allocated.
    [[nodiscard]] std::unique_ptr<snapshot> prepare_update(
        std::span<const net::endpoint> local_endpoints) const;

    /// Control thread. `update` is the result of the last `prepare_update`.
    void publish_update(std::unique_ptr<snapshot> update) noexcept {
        // Releases `update`. An empty mailbox means that the poll thread has taken `latest_`; the exchange
        // then acquires its last use of `previous_`, which can be freed.
        if (mailbox_.exchange(update.get(), std::memory_order_acq_rel) == nullptr)
            previous_ = std::move(latest_);
        latest_ = std::move(update);
    }

    /// Poll thread. Returns a new snapshot, which invalidates the one returned before, or nullptr.
    [[nodiscard]] const snapshot* take_update() noexcept {
        if (mailbox_.load(std::memory_order_relaxed) == nullptr) [[likely]]
            return nullptr;
        return mailbox_.exchange(nullptr, std::memory_order_acq_rel);
    }

private:
    std::atomic<const snapshot*> mailbox_ = nullptr;
    std::size_t neighbour_capacity_;
    std::unique_ptr<snapshot> latest_;
    std::unique_ptr<snapshot> previous_;
};

}  // namespace systole::drivers
