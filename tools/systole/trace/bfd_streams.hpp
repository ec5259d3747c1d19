#pragma once

#include <map>

#include "engine/protocols/bfd/codec.hpp"
#include "tools/systole/trace/formats.hpp"

namespace systole::trace {

/// Converts captured BFD control packets to arrivals. As in the engine, only a packet in state Up is a
/// heartbeat.
class bfd_streams {
public:
    /// Adds `message`, a UDP payload, to `out`, or sets a skip reason. `to.port` must be a BFD control port.
    void add_packet(const net::ip_address& from, const net::endpoint& to, net::bytes message,
                    duration arrival_time, sequencer& out);

private:
    /// One direction of a session.
    struct stream {
        duration required_min_rx_interval{};
        gap_kind next_gap_kind = gap_kind::normal;
    };

    std::map<std::string, stream> streams_;  // keyed by the peer name: source, destination and hop type
};

}  // namespace systole::trace
