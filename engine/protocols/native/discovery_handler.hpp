#pragma once

#include "engine/protocols/native/monitor.hpp"
#include "engine/protocols/native/subscription.hpp"
#include "engine/shard/spsc_queue.hpp"

namespace systole {

/// A host or service from an authenticated enrolment or offer.
struct discovered_peer {
    shm::name_text name;  ///< `host` or `node/service`
    net::endpoint address;
    bool is_name_truncated = false;  ///< `node/service` exceeds net::max_name_length
};

/// Validates enrolments and service offers, and queues the new peers for the control thread. Senders repeat
/// both messages, so one that is dropped because the queue is full is only delayed. Poll thread only, except
/// for pop_discovered_peer().
class discovery_handler {
public:
    discovery_handler(const shm::segment& segment, const native_monitor& monitor, const net::key_ring& keys,
                      tx_queue& queue, net::random_stream random) noexcept;

    void set_enrolment_allowed(bool is_allowed) noexcept { is_enrolment_allowed_ = is_allowed; }

    /// These functions return the drop reason of `datagram`, or `none`. The response to an enrolment without
    /// a valid cookie is an invitation.
    drop_reason handle_enrolment(const net::rx_datagram& datagram, instant now) noexcept;
    drop_reason handle_offer(const net::rx_datagram& datagram, instant now) noexcept;

    /// Control thread only. Returns false if the queue is empty.
    bool pop_discovered_peer(discovered_peer& out) noexcept { return discovered_peers_.pop(out); }

private:
    drop_reason push_discovered_peer(const discovered_peer& peer) noexcept {
        return discovered_peers_.push(peer) ? drop_reason::none : drop_reason::no_room;
    }

    shm::segment segment_;
    const native_monitor* monitor_;
    const net::key_ring* keys_;
    tx_queue* tx_queue_;
    cookie_issuer cookie_issuer_;
    bool is_enrolment_allowed_ = false;
    spsc_queue<discovered_peer, 4096> discovered_peers_;
};

}  // namespace systole
