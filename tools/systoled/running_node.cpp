#include "tools/systoled/running_node.hpp"

#include <cassert>

#include "drivers/steering/software_steering.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "tools/systoled/wait_for_shards.hpp"

namespace systole {

driver_set::driver_set(const io_settings& io, std::size_t max_neighbours) {
    const std::size_t shard_count = std::max<std::size_t>(io.cores.size(), 1);
    drivers::queue_set queues =
        io.driver->open({protocol_transports, io.listen, shard_count, max_neighbours,
                         io.ip_stack.value_or(drivers::ip_stack_settings{}), io.driver_options});
    open_device_listeners_ = queues.open_listeners;
    shard_drivers = make_shard_drivers(std::move(queues), shard_count, protocol_transports);
}

void driver_set::open_listeners(std::span<const net::endpoint> local_endpoints) const {
    if (local_endpoints.empty()) return;
    open_device_listeners_(local_endpoints);
    for (const auto& io_driver : shard_drivers) io_driver->wake();
}

driver_set open_drivers(const io_settings& io, std::size_t max_neighbours,
                        std::span<const peer_settings> peers) {
    std::vector<net::endpoint> local_endpoints;
    for (const peer_settings& peer : peers) {
        if (const auto listener = get_listener(peer)) local_endpoints.push_back(*listener);
    }
    driver_set io_drivers{io, max_neighbours};
    io_drivers.open_listeners(local_endpoints);
    return io_drivers;
}

running_node::running_node(node& local_node, const driver_set& io_drivers, shm::node_header& header,
                           const std::vector<unsigned>& cores)
    : node_{&local_node}, io_drivers_{&io_drivers} {
    assert(io_drivers.shard_drivers.size() == local_node.get_shard_count());
    assert(cores.empty() || cores.size() == io_drivers.shard_drivers.size());
    for (std::size_t index = 0; index < local_node.get_shard_count(); ++index) {
        threads_.emplace_back(local_node.get_shard(index), *io_drivers.shard_drivers[index], header,
                              cores.empty() ? std::nullopt : std::optional{cores[index]});
    }
}

void running_node::wake_shards() const noexcept {
    for (const auto& io_driver : io_drivers_->shard_drivers) io_driver->wake();
}

void running_node::shut_down(duration grace) {
    const instant deadline = monotonic_now() + 3s;
    std::size_t notified_count = 0;
    wait_for_shards([&] { wake_shards(); },
                    [&] {
                        while (notified_count < node_->get_shard_count() &&
                               node_->get_proxy(notified_count).submit(command::begin_shutdown{grace}))
                            ++notified_count;
                        return std::ranges::all_of(threads_, &poll_thread::has_left) ||
                               monotonic_now() >= deadline;
                    });
    threads_.clear();
}

}  // namespace systole
