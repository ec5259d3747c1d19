#include "drivers/dpdk/dpdk_driver.hpp"

#include <rte_errno.h>
#include <rte_lcore.h>

#include <cassert>
#include <thread>

#include "drivers/dpdk/mbuf_timestamps.hpp"
#include "drivers/dpdk/port.hpp"
#include "drivers/ip_stack/ip_stack.hpp"

namespace systole::drivers {
namespace {

/// The state that the drivers of all of a port's queues share.
struct shared_port {
    shared_port(const driver_settings& settings, const dpdk_settings& options)
        : port{settings, options}, updates{port.get_queue_count()} {}

    void open_listeners(std::span<const net::endpoint> local_endpoints) {
        std::vector<std::unique_ptr<session_tables::snapshot>> snapshots;
        snapshots.reserve(queue_tables.size());
        for (const auto& tables : queue_tables) snapshots.push_back(tables->prepare_update(local_endpoints));
        if (!std::ranges::all_of(local_endpoints, &net::ip_address::is_v4, &net::endpoint::address))
            port.enable_multicast();
        for (std::size_t index = 0; index < snapshots.size(); ++index)
            queue_tables[index]->publish_update(std::move(snapshots[index]));
    }

    dpdk_port port;
    neighbour_updates updates;
    std::vector<std::shared_ptr<session_tables>> queue_tables;
};

/// The driver of one RX and TX queue pair.
class dpdk_driver final : public driver {
public:
    dpdk_driver(std::shared_ptr<shared_port> shared_state, std::uint16_t queue,
                const driver_settings& settings, const dpdk_settings& options)
        : shared_state_{std::move(shared_state)},
          port_{shared_state_->port.get_id()},
          queue_{queue},
          pool_{shared_state_->port.get_pool(queue)},
          stack_{shared_state_->port.get_local_interface(), settings.ip_stack, settings.neighbour_capacity,
                 settings.transports, neighbour_updates::subscription{shared_state_->updates, queue}},
          timestamps_{port_, options} {
        shared_state_->queue_tables.push_back(stack_.get_session_tables());
    }

    ~dpdk_driver() override { rte_pktmbuf_free_bulk(rx_mbufs_.data(), rx_mbuf_count_); }

    [[nodiscard]] driver_traits get_traits() const noexcept override {
        return {shared_state_->port.get_queue_depth(), false};
    }

    // A registered thread has its own mempool cache.
    void attach() override {
        if (rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() < 0)
            os::throw_system_error("DPDK cannot register the poll thread", rte_errno);
    }

    net::rx_burst receive(instant now) noexcept override {
        if (rx_mbuf_count_ > 0) rte_pktmbuf_free_bulk(rx_mbufs_.data(), rx_mbuf_count_);
        rx_mbuf_count_ = rte_eth_rx_burst(port_, queue_, rx_mbufs_.data(), net::max_burst_size);
        const auto burst = std::span{rx_mbufs_}.first(rx_mbuf_count_);
        std::uint64_t flags = 0;
        for (const rte_mbuf* buffer : burst) {
            rte_prefetch0(get_data(buffer));
            flags |= buffer->ol_flags;
        }
        if ((flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) [[unlikely]]
            std::ranges::for_each(burst, restore_vlan_tag);
        const bool has_timestamps = (flags & timestamps_.get_flag()) != 0;
        if (has_timestamps) timestamps_.align(burst, last_drain_time_);
        std::size_t datagram_count = 0;
        for (const rte_mbuf* buffer : burst) {
            const bool is_checksum_verified =
                (buffer->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD;
            datagrams_[datagram_count].timestamp =
                has_timestamps ? timestamps_.to_instant(buffer) : net::no_timestamp;
            datagram_count += stack_.receive_frame({get_data(buffer), buffer->data_len},
                                                   datagrams_[datagram_count], now, is_checksum_verified);
        }
        if (stack_.has_control_frames()) send_control_frames(now);
        // Some PMDs return at most 32 packets from one call, however many are queued.
        const bool is_drained = rx_mbuf_count_ < 32;
        if (is_drained) last_drain_time_ = now;
        return {std::span{datagrams_}.first(datagram_count), is_drained};
    }

    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override {
        stack_.prepare_tx_burst(datagrams);
        while (!datagrams.empty()) {
            const auto batch = datagrams.first(std::min(datagrams.size(), net::max_burst_size));
            datagrams = datagrams.subspan(batch.size());
            if (!send_batch(batch, now)) break;
        }
        for (net::tx_datagram& datagram : datagrams) datagram.status = net::tx_status::busy;
        if (stack_.has_control_frames()) send_control_frames(now);
    }

    net::link_health poll_health(instant now) noexcept override {
        net::link_health health = shared_state_->port.poll_health(now);
        health.rx_timestamp_source = timestamps_.get_source();
        stack_.update_link_state(health.is_up, now);
        return health;
    }

    void wait(instant deadline) noexcept override { std::this_thread::sleep_until(deadline); }

private:
    static std::uint8_t* get_data(const rte_mbuf* buffer) noexcept {
        return rte_pktmbuf_mtod(buffer, std::uint8_t*);
    }

    static void set_length(rte_mbuf* buffer, std::size_t length) noexcept {
        buffer->pkt_len = buffer->data_len = static_cast<std::uint16_t>(length);
    }

    /// Some devices strip the VLAN tag although the offload is off. Our mbufs have headroom to reinsert it.
    static void restore_vlan_tag(rte_mbuf* buffer) noexcept {
        if ((buffer->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) rte_vlan_insert(&buffer);
    }

    void request_checksum_offload(rte_mbuf* buffer, bool is_v4) const noexcept {
        buffer->ol_flags = RTE_MBUF_F_TX_UDP_CKSUM | (is_v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6);
        buffer->tx_offload = rte_mbuf_tx_offload(stack_.get_link_header_size(),
                                                 is_v4 ? net::ipv4_header_size : net::ipv6_header_size,
                                                 net::udp_header_size, 0, 0, 0, 0);
    }

    /// Returns false if the pool is empty or the TX queue is full. Unsent datagrams keep the status `busy`.
    bool send_batch(std::span<net::tx_datagram> batch, instant now) noexcept {
        std::array<rte_mbuf*, net::max_burst_size> buffers;
        std::array<net::tx_datagram*, net::max_burst_size> framed_datagrams;
        assert(batch.size() <= buffers.size());
        const auto count = static_cast<unsigned>(batch.size());
        for (net::tx_datagram& datagram : batch) datagram.status = net::tx_status::busy;
        if (rte_pktmbuf_alloc_bulk(pool_, buffers.data(), count) != 0) return false;
        std::uint16_t framed_count = 0;
        for (net::tx_datagram& datagram : batch) {
            const std::size_t length = stack_.write_frame(datagram, get_data(buffers[framed_count]), now);
            if (length == 0) continue;
            set_length(buffers[framed_count], length);
            framed_datagrams[framed_count++] = &datagram;
        }
        for (std::size_t index = 0;
             shared_state_->port.get_local_interface().has_checksum_offload && index < framed_count; ++index)
            request_checksum_offload(buffers[index], framed_datagrams[index]->to.address.is_v4());
        const std::uint16_t sent_count = rte_eth_tx_burst(port_, queue_, buffers.data(), framed_count);
        for (net::tx_datagram* datagram : std::span{framed_datagrams}.first(sent_count))
            datagram->status = net::tx_status::sent;
        if (sent_count < count) rte_pktmbuf_free_bulk(buffers.data() + sent_count, count - sent_count);
        return sent_count == framed_count;
    }

    // A frame that does not fit in the TX queue is dropped; ARP and neighbour discovery retry.
    void send_control_frames(instant now) noexcept {
        while (stack_.has_control_frames()) {
            rte_mbuf* buffer = rte_pktmbuf_alloc(pool_);
            if (buffer == nullptr) return;
            set_length(buffer, stack_.write_control_frame(get_data(buffer)));
            rte_eth_tx_burst(port_, queue_, &buffer, 1) == 1 ? stack_.handle_control_frame_sent(now)
                                                             : rte_pktmbuf_free(buffer);
        }
    }

    std::shared_ptr<shared_port> shared_state_;
    std::uint16_t port_;
    std::uint16_t queue_;
    rte_mempool* pool_;
    ip_stack stack_;
    mbuf_timestamps timestamps_;
    instant last_drain_time_;
    std::uint16_t rx_mbuf_count_ = 0;
    std::array<rte_mbuf*, net::max_burst_size> rx_mbufs_{};  // the last burst; the shard reads it in place
    std::array<net::rx_datagram, net::max_burst_size> datagrams_;
};

}  // namespace

queue_set open_dpdk(const driver_settings& settings) {
    const auto& options = std::any_cast<const dpdk_settings&>(settings.options);
    const auto shared_state = std::make_shared<shared_port>(settings, options);
    queue_set queues{.has_device_wide_drop_count = true,
                     .open_listeners = std::bind_front(&shared_port::open_listeners, shared_state)};
    // Queue 0 comes last, so that queue N + 1 has the index of its shard, N.
    for (std::uint16_t index = 1; index <= shared_state->port.get_queue_count(); ++index) {
        const auto queue = static_cast<std::uint16_t>(index % shared_state->port.get_queue_count());
        (shared_state->port.is_steered() && queue != 0 ? queues.steered_queues : queues.shared_queues)
            .push_back(std::make_unique<dpdk_driver>(shared_state, queue, settings, options));
    }
    return queues;
}

}  // namespace systole::drivers
