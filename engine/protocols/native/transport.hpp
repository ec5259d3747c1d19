#pragma once

#include "engine/net/listener.hpp"
#include "engine/protocols/native/codec.hpp"

namespace systole::native {

/// UDP on the node's listen address. The first byte of a message's route selects the shard.
inline constexpr net::transport transport{
    .name = "native", .steering = {.min_payload_size = header_size, .selector_offset = route_offset}};

}  // namespace systole::native
