#include "drivers/steering/datagram_ring.hpp"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include <rapidcheck/gtest.h>

namespace systole::drivers {
namespace {

RC_GTEST_PROP(datagram_ring, delivers_every_undropped_datagram_intact_and_in_order_across_threads,
              (const std::vector<std::uint8_t>& sizes)) {
    datagram_ring ring{1024};
    const std::size_t total_count = 20 * sizes.size();
    const auto make_payload = [&](std::size_t sequence) {
        return std::vector<std::uint8_t>(sizes[sequence % sizes.size()] % (net::max_payload_size + 1),
                                         sequence & 0xff);
    };
    const std::jthread writer{[&] {
        for (std::size_t sequence = 0; sequence < total_count; ++sequence) {
            ring.push({make_payload(sequence)}, instant{sequence * 1ns}, {});
            ring.publish();
        }
    }};
    std::int64_t last_sequence = -1;
    for (std::size_t received_count = 0; received_count + ring.get_drop_count() < total_count;
         ring.release()) {
        std::array<net::rx_datagram, 3> out;
        instant horizon;
        if (!ring.poll()) std::this_thread::yield();
        for (const net::rx_datagram& datagram : std::span{out}.first(ring.pop_batch(out, horizon))) {
            const std::int64_t sequence = to_nanoseconds(datagram.timestamp);
            RC_ASSERT(sequence > std::exchange(last_sequence, sequence));
            RC_ASSERT(std::ranges::equal(datagram.payload, make_payload(static_cast<std::size_t>(sequence))));
            ++received_count;
        }
    }
}

}  // namespace
}  // namespace systole::drivers
