#pragma once

#include <gtest/gtest.h>

#include "tests/support/cluster.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"

namespace systole::test {

/// A monitor that watches the host "b" and a swarm "p-0", "p-1" and so on.
struct swarm_cluster : cluster {
    struct settings {
        std::uint64_t seed = 1;
        std::size_t swarm_size = 20;
        duration interval = 10ms;
        std::string detector = "default";
        sim::port::settings port;
    };

    static inline const net::endpoint monitor_address = make_address(1);
    static inline const net::endpoint b_address = make_address(2);
    static inline const net::endpoint swarm_address = make_address(3);

    explicit swarm_cluster(settings input) : cluster{input.seed}, options{std::move(input)} {
        start_b();
        swarm = &start_host({swarm_address, make_swarm_identity_table("p", options.swarm_size, 2)});
        start_monitor();
    }

    static identity_table make_identity_table(const std::string& name) {
        identity_table identities = identity_table::from_node_name(name);
        identities.max_subscriptions = 4;
        return identities;
    }

    void start_b(duration clock_offset = 0ns) {
        b = &start_host(
            {.address = b_address, .identities = make_identity_table("b"), .clock_offset = clock_offset});
    }

    void start_monitor() {
        std::vector<peer_settings> peers{{"b", b_address, options.interval, options.detector}};
        for (std::size_t peer_index = 0; peer_index < options.swarm_size; ++peer_index) {
            peers.push_back(
                {format_swarm_peer_name("p", peer_index), swarm_address, options.interval, options.detector});
        }
        monitor = &start_host({monitor_address, make_identity_table("a"), peers, options.port});
    }

    /// Runs for 150 intervals so that the detectors converge, asserts that all peers are alive, and clears
    /// the events.
    void warm_up() {
        run_for(150 * options.interval);
        ASSERT_EQ(monitor->count_peers(peer_state::alive), options.swarm_size + 1);
        monitor->events.clear();
    }

    duration run_until_state(peer_state expected, duration max_duration = 5s) {
        return run_until([&] { return monitor->get_state("b") == expected; }, max_duration);
    }

    [[nodiscard]] duration get_timeout() const {
        return shm::to_duration(monitor->read_peer("b").suspect_after);
    }

    [[nodiscard]] std::size_t count_swarm_suspicions() const {
        return static_cast<std::size_t>(std::ranges::count_if(monitor->events, [](const logged_event& event) {
            return event.to == peer_state::suspect && event.peer != "b";
        }));
    }

    settings options;
    host* monitor = nullptr;
    host* b = nullptr;
    host* swarm = nullptr;
};

inline bool is_type(const sim::packet& packet, native::message_type type) {
    return native::read_type(packet.payload) == type;
}

}  // namespace systole::test
