// The DPDK driver on the ring device, each of whose queues receives what was sent on it.
#include <gtest/gtest.h>
#include <rte_ethdev.h>

#include "drivers/dpdk/dpdk_driver.hpp"
#include "engine/net/arp.hpp"
#include "engine/net/frame.hpp"
#include "engine/protocols/protocol_list.hpp"

namespace systole::drivers {
namespace {

void inject_frame(std::uint16_t queue, const auto& write) {
    rte_mbuf* buffer = rte_pktmbuf_alloc(rte_mempool_lookup("frames-0-0"));
    buffer->pkt_len = buffer->data_len =
        static_cast<std::uint16_t>(write(rte_pktmbuf_mtod(buffer, std::uint8_t*)));
    ASSERT_EQ(rte_eth_tx_burst(0, queue, &buffer, 1), 1);
}

/// Returns the next frame that the driver sent on `queue`, or an empty one.
std::vector<std::uint8_t> take_frame(std::uint16_t queue) {
    rte_mbuf* buffer = nullptr;
    if (rte_eth_rx_burst(0, queue, &buffer, 1) == 0) return {};
    const auto* const data = rte_pktmbuf_mtod(buffer, const std::uint8_t*);
    std::vector<std::uint8_t> frame{data, data + buffer->data_len};
    rte_pktmbuf_free(buffer);
    return frame;
}

TEST(dpdk_ring_device, every_queue_serves_a_listener_that_is_opened_at_run_time) {
    constexpr instant now{1s};
    const net::local_interface remote{{2, 0, 0, 0, 0, 2}, net::parse_endpoint("192.0.2.2:3784")};
    const net::endpoint session = net::parse_endpoint("192.0.2.1:3784");
    for (const std::uint16_t queue_count : {1, 2}) {
        const queue_set queues =
            open_dpdk({protocol_transports,
                       net::parse_endpoint("198.18.0.1"),
                       queue_count,
                       16,
                       {},
                       dpdk_settings{"net_ring" + std::to_string(queue_count), queue_count}});
        for (const bool is_open : {false, true}) {
            if (is_open) queues.open_listeners(std::array{session});
            for (std::uint16_t queue = 0; queue < queue_count; ++queue) {
                driver& queue_driver = *queues.shared_queues[(queue + queue_count - 1U) % queue_count];
                inject_frame(queue, [&](std::uint8_t* frame) {
                    return write_udp(frame, remote, {}, net::tx_datagram{session, 24});
                });
                const net::rx_burst burst = queue_driver.receive(now);
                ASSERT_EQ(burst.datagrams.size(), 1);
                EXPECT_EQ(burst.datagrams[0].error,
                          is_open ? net::drop_reason::none : net::drop_reason::not_for_us);
                EXPECT_EQ(burst.datagrams[0].to == session, is_open);
                if (!is_open) continue;

                net::tx_datagram datagram{remote.listen, 24};
                datagram.set_source({session});
                queue_driver.send({&datagram, 1}, now);

                const auto request = net::arp_message::read(take_frame(queue)).value();
                EXPECT_EQ(request.sender, session.address);
                inject_frame(queue, [&](std::uint8_t* frame) {
                    return net::arp_message{net::arp_message::operation::reply, remote.mac, request.target,
                                            request.sender_mac, request.sender}
                        .write(frame);
                });
                queue_driver.receive(now);
                queue_driver.send({&datagram, 1}, now);
                net::rx_datagram sent;
                EXPECT_EQ(read_udp(take_frame(queue), remote, sent), net::drop_reason::none);
                EXPECT_EQ(sent.from, session);
            }
        }
        rte_eth_allmulticast_disable(0);
        queues.open_listeners(std::array{session});
        EXPECT_EQ(rte_eth_allmulticast_get(0), 0);
        queues.open_listeners(std::array{net::parse_endpoint("[fe80::1]:3784")});
        EXPECT_EQ(rte_eth_allmulticast_get(0), 1);
    }
}

}  // namespace
}  // namespace systole::drivers
