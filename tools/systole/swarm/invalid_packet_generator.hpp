#pragma once

#include <cassert>
#include <random>

#include "engine/protocols/native/codec.hpp"

namespace systole {

/// Generates datagrams that a monitor must drop, cycling through six kinds that take different paths in its
/// receive code. Not thread-safe.
class invalid_packet_generator {
public:
    /// Returns an invalid packet with the destination of `heartbeat`. It never counts as a heartbeat of the
    /// peer, even if `heartbeat` itself is dropped.
    net::tx_datagram make_packet(const net::tx_datagram& heartbeat) noexcept {
        assert(heartbeat.size == native::stream_message::size);
        net::tx_datagram packet = heartbeat;
        auto message = native::stream_message::decode(heartbeat.get_payload());
        switch (generated_count_++ % 6) {
            case 0:  // random bytes
                packet.size = static_cast<std::uint8_t>(random_() % (net::max_payload_size + 1));
                static_assert(sizeof packet.data % 8 == 0 && sizeof packet.data >= net::max_payload_size);
                for (std::size_t offset = 0; offset < packet.size; offset += 8)
                    net::store(&packet.data[offset], random_());
                return packet;
            case 1: packet.size = static_cast<std::uint8_t>(random_() % packet.size); return packet;
            case 2:
                encode(native::request{{message.token}, {}, message.interval, "stranger"}, wrong_keys_,
                       packet);
                return packet;
            case 3:
                message.token.bits ^= random_() & 0xffff'ffff'00ff'ff00;
                break;  // the token of another slot
            case 4: message.type = native::message_type::died; break;
            default: break;
        }
        // Newer than `heartbeat` and well-formed, but with a wrong MAC.
        message.send_time += 1us;
        message.encode(packet);
        native::stream_message::write_mac(packet, random_());
        return packet;
    }

private:
    std::uint64_t generated_count_ = 0;
    std::mt19937_64 random_{std::random_device{}()};
    net::key_set wrong_keys_{net::cluster_key{1}};
};

}  // namespace systole
