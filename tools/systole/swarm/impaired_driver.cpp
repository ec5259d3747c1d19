#include "tools/systole/swarm/impaired_driver.hpp"

#include <algorithm>
#include <cassert>

namespace systole {

net::rx_burst impaired_driver::receive(instant now) noexcept {
    if (now - next_poll_time_ >= min_stall_duration) stalls_.push({next_poll_time_, now - next_poll_time_});
    next_poll_time_ = now;
    tx_batch_.clear();
    while (!delayed_datagrams_.empty() && delayed_datagrams_.begin()->first <= now &&
           tx_batch_.size() < net::max_burst_size) {
        tx_batch_.push_back(delayed_datagrams_.extract(delayed_datagrams_.begin()).mapped());
    }
    if (!tx_batch_.empty()) inner_driver_->send(tx_batch_, now);
    for (const net::tx_datagram& datagram : tx_batch_) {
        if (datagram.status == net::tx_status::busy) delayed_datagrams_.emplace(now, datagram);
    }
    return inner_driver_->receive(now);
}

void impaired_driver::send(std::span<net::tx_datagram> datagrams, instant now) noexcept {
    send_with_impairments(datagrams, now);
    if (const std::uint32_t copy_count = impairments_->invalid_packets_per_heartbeat.get(); copy_count > 0)
        send_invalid_packets(datagrams, copy_count, now);
}

// The dropped heartbeats of killed or paused peers are included. Invalid packets are not retried if the TX
// queue is full.
void impaired_driver::send_invalid_packets(std::span<const net::tx_datagram> heartbeats,
                                           std::uint32_t copy_count, instant now) noexcept {
    for (std::uint32_t round = 0; round < copy_count; ++round) {
        tx_batch_.clear();
        for (const net::tx_datagram& heartbeat : heartbeats) {
            if (!heartbeat.has_source && heartbeat.traffic == net::traffic_class::stream &&
                heartbeat.status == net::tx_status::sent)
                tx_batch_.push_back(invalid_packet_generator_.make_packet(heartbeat));
        }
        if (!tx_batch_.empty()) inner_driver_->send(tx_batch_, now);
    }
}

void impaired_driver::send_with_impairments(std::span<net::tx_datagram> datagrams, instant now) noexcept {
    const auto is_impaired = [&](const net::tx_datagram& datagram) {
        assert(datagram.session_index < impairments_->peers.size());
        return impairments_->has_been_impaired[datagram.session_index].get();
    };
    if (std::ranges::none_of(datagrams, is_impaired)) return inner_driver_->send(datagrams, now);
    tx_batch_.clear();
    original_datagrams_.clear();
    for (net::tx_datagram& datagram : datagrams) {
        const impairments::peer_impairment& impairment = impairments_->peers[datagram.session_index];
        datagram.status = net::tx_status::sent;
        if (now < impairment.drop_deadline.get()) continue;
        if (const duration delay = impairment.delay.get(); delay == 0ns) {
            tx_batch_.push_back(datagram);
            original_datagrams_.push_back(&datagram);
        } else if (delayed_datagrams_.size() < max_delayed_count) {
            delayed_datagrams_.emplace(now + delay, datagram);
        }
    }
    inner_driver_->send(tx_batch_, now);
    for (std::size_t index = 0; index < tx_batch_.size(); ++index)
        original_datagrams_[index]->status = tx_batch_[index].status;
}

}  // namespace systole
