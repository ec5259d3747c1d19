#pragma once

#include <cassert>

#include "engine/protocols/native/codec.hpp"
#include "engine/shard/tx_queue.hpp"
#include "engine/shm/layout.hpp"

namespace systole {

/// Sends enrolments, which ask monitors to watch this node. It repeats them indefinitely, with backoff,
/// because it cannot tell when a monitor has restarted. Poll thread only.
class enroller {
public:
    static constexpr std::size_t max_monitors = 16;
    static constexpr duration max_retry_interval = 5s;

    enroller(const net::key_ring& keys, tx_queue& queue) noexcept : keys_{&keys}, tx_queue_{&queue} {}

    /// Sets the address of entry `monitor_index`; port 0 clears it. A change restarts the backoff.
    void set_monitor(std::uint8_t monitor_index, const net::endpoint& monitor,
                     const shm::name_text& node_name, instant now) noexcept {
        assert(monitor_index < max_monitors);
        name_ = node_name;
        if (monitors_[monitor_index].address == monitor) return;
        monitors_[monitor_index] = {monitor};
        next_tx_time_ = now;
        retry_interval_ = initial_retry_interval;
    }

    [[nodiscard]] instant get_next_deadline() const noexcept { return next_tx_time_; }

    /// Queues an enrolment for every monitor, if they are due and the TX queue has capacity.
    void step(instant now) noexcept {
        if (now < next_tx_time_ || tx_queue_->get_low_priority_free_count() < max_monitors) [[likely]]
            return;
        next_tx_time_ = instant::max();
        for (std::uint8_t monitor_index = 0; monitor_index < max_monitors; ++monitor_index) {
            if (monitors_[monitor_index].address.port == 0) continue;
            monitors_[monitor_index].is_invited = false;
            send_enrolment(monitor_index);
            next_tx_time_ = now + retry_interval_;
        }
        retry_interval_ = std::min(2 * retry_interval_, max_retry_interval);
    }

    /// Stores the invitation's cookie and enrols with it. Returns why `datagram` was dropped, or `none`.
    net::drop_reason handle_invitation(const net::rx_datagram& datagram) noexcept {
        native::invitation invitation{};
        if (const auto reason = decode_with_key_ring(datagram.payload, *keys_, invitation).error;
            reason != net::drop_reason::none)
            return reason;
        if (invitation.monitor_index >= max_monitors || monitors_[invitation.monitor_index].address.port == 0)
            return net::drop_reason::unknown_stream;
        // Respond once per retry interval, or a monitor that rejects its own cookies would cause a packet
        // loop.
        monitor_entry& monitor = monitors_[invitation.monitor_index];
        monitor.cookie = invitation.cookie;
        if (!std::exchange(monitor.is_invited, true) && tx_queue_->get_free_count() > 0)
            send_enrolment(invitation.monitor_index);
        return net::drop_reason::none;
    }

private:
    static constexpr duration initial_retry_interval = 250ms;

    struct monitor_entry {
        net::endpoint address;
        native::address_cookie cookie;
        bool is_invited = false;
    };

    void send_enrolment(std::uint8_t monitor_index) noexcept {
        encode(native::enrolment{monitor_index, monitors_[monitor_index].cookie, name_.view()},
               keys_->get_primary_keys(),
               tx_queue_->add(native::protocol, monitors_[monitor_index].address,
                              net::traffic_class::response, 0));
    }

    const net::key_ring* keys_;
    tx_queue* tx_queue_;
    shm::name_text name_;
    std::array<monitor_entry, max_monitors> monitors_{};
    instant next_tx_time_ = instant::max();
    duration retry_interval_ = initial_retry_interval;
};

}  // namespace systole
