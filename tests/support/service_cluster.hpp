#pragma once

#include <gtest/gtest.h>

#include "tests/support/cluster.hpp"

namespace systole::test {

/// A monitor "a" that watches the node "b" and its service "b/db".
struct service_cluster : cluster {
    static inline const net::endpoint monitor_address = make_address(1);
    static inline const net::endpoint b_address = make_address(2);

    explicit service_cluster(const peer_settings& peer_template = {.interval = 100ms}, std::uint64_t seed = 1)
        : cluster{seed} {
        start_b();
        set_service(0, "db", 1, &page);
        peers = {peer_template, peer_template};
        peers[0].name = "b";
        peers[1].name = "b/db";
        peers[0].address = peers[1].address = b_address;
        start_monitor();
        run_for(std::max<duration>(1s, 5 * peer_template.interval));
        monitor->events.clear();
    }

    void start_b() {
        identity_table identities = identity_table::from_node_name("b");
        identities.max_subscriptions = 4096;
        identities.max_services = 2048;
        identities.epoch = epoch;
        b = &start_host({b_address, identities});
    }

    void start_monitor() {
        identity_table identities = identity_table::from_node_name("a");
        identities.max_subscriptions = 4;
        monitor = &start_host(
            {.address = monitor_address, .identities = identities, .peers = peers, .spare_slots = 2048});
    }

    void set_service(service_index index, const std::string& name, std::uint64_t incarnation,
                     const shm::service_page* service_page,
                     native::message_type status = native::message_type::heartbeat) const {
        const service_command service_update{index, shm::name_text::from_string(name),
                                             native::incarnation_id{incarnation}, status, service_page};
        ASSERT_TRUE(b->local_node.get_proxy(0).get_services()->get_commands().submit(service_update));
        b->port.wake();
    }

    /// Makes b poll its service pages, as the daemon does when a liveness futex is woken.
    void request_service_poll() const {
        b->local_node.get_proxy(0).get_services()->request_full_scan();
        b->port.wake();
    }

    /// Runs for `length`, and increments the service's progress counter every `progress_interval`.
    void run_with_progress(duration length, duration progress_interval) {
        for (const instant end_time = net.now() + length; net.now() < end_time; run_for(progress_interval))
            page.progress.add(1);
    }

    duration run_until_state(peer_state expected, const std::string& peer = "b/db",
                             duration max_duration = 20s) {
        return run_until([&] { return monitor->get_state(peer) == expected; }, max_duration);
    }

    instant epoch = net.now() - 1s;
    shm::service_page page{};
    std::vector<peer_settings> peers;
    host* monitor = nullptr;
    host* b = nullptr;
};

}  // namespace systole::test
