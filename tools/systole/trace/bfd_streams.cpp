#include "tools/systole/trace/bfd_streams.hpp"

#include <fmt/core.h>

#include <cassert>

namespace systole::trace {

void bfd_streams::add_packet(const net::ip_address& from, const net::endpoint& to, net::bytes message,
                             duration arrival_time, sequencer& out) {
    assert(bfd::is_control_port(to.port));
    bfd::control_packet packet;
    if (decode(message, packet) != net::drop_reason::none)
        return out.set_skip_reason("it has BFD packets that are malformed or not of version 1");
    const auto format_stream_name = [&](const net::ip_address& sender, const net::ip_address& receiver) {
        return fmt::format("{} to {} {}", to_text(sender), to_text(receiver),
                           to.port == bfd::multihop_port ? "multihop" : "single-hop");
    };
    const std::string peer = format_stream_name(from, to.address);
    stream& sender_stream = streams_[peer];
    sender_stream.required_min_rx_interval = packet.sender.required_min_rx_interval;
    if (packet.sender.state != bfd::state::up) {
        // The gap around a Down packet is scored, unless an AdminDown preceded it.
        const bool is_intentional =
            packet.sender.state == bfd::state::admin_down || sender_stream.next_gap_kind == gap_kind::first;
        sender_stream.next_gap_kind = is_intentional ? gap_kind::first : gap_kind::unsampled;
        return out.set_skip_reason("it has BFD packets, but none of a session that is Up");
    }
    // A Final packet is not periodic, so neither adjacent gap is a sample of the interval.
    const gap_kind packet_gap_kind = packet.has_final_bit ? gap_kind::unsampled : gap_kind::normal;
    const gap_kind pending_gap_kind = std::exchange(sender_stream.next_gap_kind, packet_gap_kind);
    out.add({.arrival_time = arrival_time,
             .incarnation = packet.sender.discriminator,
             .announced_interval =
                 std::max<duration>(packet.sender.desired_min_tx_interval,
                                    streams_[format_stream_name(to.address, from)].required_min_rx_interval),
             .mark = pending_gap_kind == gap_kind::normal ? packet_gap_kind : pending_gap_kind,
             .peer = peer});
}

}  // namespace systole::trace
