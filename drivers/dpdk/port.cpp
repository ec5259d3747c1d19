#include "drivers/dpdk/port.hpp"

#include <fmt/core.h>
#include <numa.h>
#include <rte_dev.h>
#include <rte_errno.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include "drivers/dpdk/environment.hpp"
#include "drivers/dpdk/flow_steering.hpp"

namespace systole::drivers {
namespace {

constexpr std::uint16_t requested_descriptor_count = 4096;
constexpr unsigned pool_size = 16'383;

/// memif takes its ring size from its device arguments, not from the descriptor count. This is its maximum.
constexpr std::size_t max_memif_ring_size = 1 << 14;

/// Reading a NIC's counters takes many PCIe transactions, so shards share one reading for this long.
constexpr duration health_cache_lifetime = 50us;

/// Waits up to 1 s for link-up. DPDK crashes if a memif client is closed during its handshake, as after a
/// failed start.
void wait_for_handshake(std::uint16_t port) {
    const instant deadline = monotonic_now() + 1s;
    for (rte_eth_link link{}; rte_eth_link_get_nowait(port, &link) == 0 &&
                              link.link_status != RTE_ETH_LINK_UP && monotonic_now() < deadline;)
        std::this_thread::sleep_for(1ms);
}

std::uint16_t choose_queue_count(const rte_eth_dev_info& info, const dpdk_settings& settings,
                                 std::size_t shard_count) {
    const std::size_t max_queue_count = std::min(info.max_rx_queues, info.max_tx_queues);
    if (settings.queue_count > max_queue_count)
        throw std::runtime_error{
            fmt::format("device {} has only {} queue(s); lower `queues`", settings.device, max_queue_count)};
    // The device arguments fix the queue count of these PMDs, and a packet may arrive on any queue.
    const std::string_view driver = info.driver_name;
    const bool has_fixed_queues =
        driver == "net_af_xdp" || driver == "net_af_packet" || driver == "net_pcap" || driver == "net_ring";
    const bool has_rss = (info.flow_type_rss_offloads & RTE_ETH_RSS_IP) != 0;
    // With several shards, one extra queue receives the packets that no flow rule matches.
    const std::size_t default_queue_count = has_fixed_queues             ? max_queue_count
                                            : has_rss && shard_count > 1 ? shard_count + 1
                                                                         : 1;
    return static_cast<std::uint16_t>(
        settings.queue_count.value_or(std::min(default_queue_count, max_queue_count)));
}

}  // namespace

dpdk_port::dpdk_port(const driver_settings& common_settings, const dpdk_settings& settings)
    : device_{probe_device(settings, common_settings.shard_count)},
      local_interface_{.listen = common_settings.listen} {
    const std::size_t shard_count = common_settings.shard_count;
    const std::uint16_t vlan = common_settings.ip_stack.vlan;
    if (const int node = rte_eth_dev_socket_id(get_id());
        node >= 0 && !settings.is_virtual() && numa_available() >= 0)
        numa_set_preferred(node);
    rte_eth_dev_info info{};
    check_dpdk(rte_eth_dev_info_get(get_id(), &info), "read the port's device information");
    const std::uint16_t queue_count = choose_queue_count(info, settings, shard_count);
    configure(info, queue_count);
    set_up_queues(info, queue_count, shard_count);
    check_dpdk(rte_eth_dev_start(get_id()), "start the port");
    if (settings.device.starts_with("net_memif")) {
        queue_depth_ = max_memif_ring_size;
        if (settings.device.find("role=server") == std::string::npos) wait_for_handshake(get_id());
    }

    rte_ether_addr address{};
    check_dpdk(rte_eth_macaddr_get(get_id(), &address), "read the port's MAC");
    local_interface_.mac = std::bit_cast<net::mac_address>(address.addr_bytes);
    if (!common_settings.listen.address.is_v4()) enable_multicast();
    if (vlan != 0 && (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0) {
        check_dpdk(rte_eth_dev_set_vlan_offload(get_id(), RTE_ETH_VLAN_FILTER_OFFLOAD),
                   "enable VLAN filtering");
        check_dpdk(rte_eth_dev_vlan_filter(get_id(), vlan, 1),
                   fmt::format("add VLAN {} to the filter", vlan));
    }

    if (shard_count == 1 || queue_count != shard_count + 1) return;
    is_steered_ = steer_by_flow_rules(get_id(), common_settings.listen, vlan,
                                      net::transport_table{common_settings.transports}.get_listen_rule(),
                                      static_cast<std::uint32_t>(shard_count));
    is_steered_ ? set_rss_queues(get_id(), 0, 1) : set_rss_queues(get_id(), 1, queue_count - 1);
}

void dpdk_port::configure(const rte_eth_dev_info& info, std::uint16_t queue_count) {
    rte_eth_conf port_config{};
    port_config.rxmode.offloads =
        info.rx_offload_capa & (RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_TIMESTAMP);
    port_config.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    local_interface_.has_checksum_offload = port_config.txmode.offloads != 0;
    const std::uint64_t rss_hash_types = info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
    if (queue_count > 1 && rss_hash_types != 0) {
        port_config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        port_config.rx_adv_conf.rss_conf.rss_hf = rss_hash_types;
    }
    check_dpdk(rte_eth_dev_configure(get_id(), queue_count, queue_count, &port_config), "configure the port");
}

void dpdk_port::set_up_queues(const rte_eth_dev_info& info, std::uint16_t queue_count,
                              std::size_t shard_count) {
    const int socket = rte_eth_dev_socket_id(get_id());
    std::uint16_t rx_descriptor_count = requested_descriptor_count;
    std::uint16_t tx_descriptor_count = requested_descriptor_count;
    check_dpdk(rte_eth_dev_adjust_nb_rx_tx_desc(get_id(), &rx_descriptor_count, &tx_descriptor_count),
               "adjust the descriptor counts");
    queue_depth_ = rx_descriptor_count;
    // A full queue must drop its own packets instead of blocking the other queues.
    rte_eth_rxconf rx_config = info.default_rxconf;
    rx_config.rx_drop_en |= queue_count > 1;
    // Any shard may use any pool, and their lcore caches together must leave enough mbufs for the
    // descriptors.
    const auto cache_size =
        static_cast<unsigned>(std::min<std::size_t>(256, std::bit_floor(2048 / shard_count)));
    for (std::uint16_t queue = 0; queue < queue_count; ++queue) {
        rte_mempool* const pool =
            rte_pktmbuf_pool_create(fmt::format("frames-{}-{}", get_id(), queue).c_str(), pool_size,
                                    cache_size, 0, RTE_MBUF_DEFAULT_BUF_SIZE, socket);
        if (pool == nullptr) {
            throw std::runtime_error{
                fmt::format("DPDK cannot allocate its packet buffers: {}; `systole doctor` says how many "
                            "huge pages it needs",
                            rte_strerror(rte_errno))};
        }
        device_.pools.push_back(pool);
        check_dpdk(rte_eth_rx_queue_setup(get_id(), queue, rx_descriptor_count, static_cast<unsigned>(socket),
                                          &rx_config, pool),
                   "set up a receive queue");
        check_dpdk(rte_eth_tx_queue_setup(get_id(), queue, tx_descriptor_count, static_cast<unsigned>(socket),
                                          nullptr),
                   "set up a transmit queue");
    }
}

dpdk_port::device_handle::~device_handle() {
    rte_eth_dev_info info{};
    const bool has_info = rte_eth_dev_info_get(id, &info) == 0;
    rte_eth_dev_stop(id);
    rte_eth_dev_close(id);
    if (has_info) rte_dev_remove(info.device);
    for (rte_mempool* pool : pools) rte_mempool_free(pool);
}

void dpdk_port::enable_multicast() noexcept {
    if (std::exchange(is_multicast_enabled_, true)) return;
    while (!control_lock_.try_lock()) std::this_thread::yield();
    // A device that supports neither mode does not filter multicast.
    if (rte_eth_allmulticast_enable(get_id()) != 0) rte_eth_promiscuous_enable(get_id());
    control_lock_.unlock();
}

net::link_health dpdk_port::poll_health(instant now) noexcept {
    if (const std::unique_lock guard{control_lock_, std::try_to_lock};
        guard && now >= last_health_time_ + health_cache_lifetime) {
        rte_eth_stats statistics{};
        rte_eth_link link{};
        rte_eth_stats_get(get_id(), &statistics);
        rte_eth_link_get_nowait(get_id(), &link);
        // Keep the count monotonic: a decrease, as after a failed read, would wrap to a huge number of drops.
        health_.store({std::max(statistics.imissed + statistics.rx_nombuf, health_.load().rx_drop_count),
                       link.link_status == RTE_ETH_LINK_UP});
        last_health_time_ = now;
    }
    return health_.load();
}

}  // namespace systole::drivers
