#include "drivers/sim/network.hpp"

#include <gtest/gtest.h>

namespace systole::drivers::sim {
namespace {

TEST(simulated_port, receives_on_other_endpoints_only_after_open_listeners) {
    network sim_network{1};
    const net::endpoint listen = net::parse_endpoint("198.18.0.1:7380");
    port host{sim_network, listen, {}};
    const auto deliver = [&](const net::endpoint& to) {
        sim_network.inject({net::parse_endpoint("198.18.0.9"), to});
        sim_network.advance_to(sim_network.now() + 1ms);
        const net::rx_burst burst = host.receive(sim_network.now());
        return burst.datagrams.empty() ? std::nullopt : std::optional{burst.datagrams[0].to};
    };
    EXPECT_EQ(deliver(listen).value().port, 0);
    for (const auto& [listener, destination] :
         {std::pair{"198.18.0.2:1000", "198.18.0.2:1000"}, {"0.0.0.0:2000", "198.18.0.1:2000"}}) {
        const net::endpoint to = net::parse_endpoint(destination);
        EXPECT_FALSE(deliver(to));
        host.open_listeners(std::array{net::parse_endpoint(listener)});
        EXPECT_EQ(deliver(to), to);
    }
    EXPECT_FALSE(deliver(net::parse_endpoint("198.18.0.1:1000")));
}

}  // namespace
}  // namespace systole::drivers::sim
