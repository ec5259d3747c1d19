#pragma once

#include <rte_ethdev.h>

#include "drivers/dpdk/settings.hpp"
#include "drivers/steering/shared_health.hpp"
#include "drivers/steering/try_lock.hpp"
#include "engine/net/frame.hpp"

namespace systole::drivers {

/// A configured and started DPDK port. Each queue pair has its own mbuf pool, so that an unread queue cannot
/// starve the others. The getters are for any thread. The constructor throws std::runtime_error with the
/// cause and the fix.
class dpdk_port {
public:
    dpdk_port(const driver_settings& common_settings, const dpdk_settings& settings);

    [[nodiscard]] std::uint16_t get_id() const noexcept { return device_.id; }
    [[nodiscard]] std::uint16_t get_queue_count() const noexcept {
        return static_cast<std::uint16_t>(device_.pools.size());
    }
    [[nodiscard]] rte_mempool* get_pool(std::uint16_t queue) const noexcept { return device_.pools[queue]; }
    [[nodiscard]] std::size_t get_queue_depth() const noexcept { return queue_depth_; }
    [[nodiscard]] const net::local_interface& get_local_interface() const noexcept {
        return local_interface_;
    }

    /// Whether flow rules send the datagrams of shard N to queue N + 1, and all other packets to queue 0.
    [[nodiscard]] bool is_steered() const noexcept { return is_steered_; }

    /// Control thread. Makes the port accept IPv6 neighbour solicitations, which are multicast. Idempotent.
    void enable_multicast() noexcept;

    /// Any thread. Returns the port's drop count and link state, cached if another thread is reading them.
    net::link_health poll_health(instant now) noexcept;

private:
    /// Closes the device and frees its pools, also when the constructor of `dpdk_port` throws.
    struct device_handle {
        explicit device_handle(std::uint16_t port) noexcept : id{port} {}
        device_handle(const device_handle&) = delete;
        device_handle& operator=(const device_handle&) = delete;
        ~device_handle();

        std::uint16_t id;
        std::vector<rte_mempool*> pools;
    };

    void configure(const rte_eth_dev_info& info, std::uint16_t queue_count);
    void set_up_queues(const rte_eth_dev_info& info, std::uint16_t queue_count, std::size_t shard_count);

    device_handle device_;
    net::local_interface local_interface_;
    std::size_t queue_depth_ = 0;
    bool is_steered_ = false;
    bool is_multicast_enabled_ = false;

    // Serialises control-path calls: many PMDs accumulate counters that clear on read.
    alignas(128) try_only_lock control_lock_;
    instant last_health_time_;
    shared_health health_;
};

}  // namespace systole::drivers
