#pragma once

#include "engine/net/listener.hpp"
#include "engine/protocols/bfd/codec.hpp"

namespace systole::bfd {

/// Single-hop packets must not be sent through a gateway (RFC 5881 section 6).
inline constexpr auto transport_ports =
    std::to_array<net::transport_port>({{single_hop_port, true}, {multihop_port, false}});

/// The low `shard_bits` of Your Discriminator select the shard. A packet in which that field is zero is
/// steered by its source address, so a session must be on `net::get_shard_for_address` of its neighbour.
inline constexpr net::transport transport{.name = "BFD",
                                          .steering = {.min_payload_size = control_packet::size,
                                                       .selector_offset = your_discriminator_offset + 3,
                                                       .selector_mask = (1U << shard_bits) - 1,
                                                       .has_source_fallback = true},
                                          .ports = transport_ports,
                                          .first_source_port = first_source_port,
                                          .source_port_count = source_port_count,
                                          .min_tx_ttl = max_ttl};

}  // namespace systole::bfd
