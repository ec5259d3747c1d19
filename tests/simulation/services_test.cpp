#include "tests/support/service_cluster.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using enum peer_state;
using native::message_type;
using page_status = shm::service_page::service_state;

TEST(service, crash_is_dead_immediately_and_node_stays_alive) {
    service_cluster simulation;
    simulation.page.liveness_futex.set(FUTEX_OWNER_DIED);
    simulation.request_service_poll();
    EXPECT_LT(simulation.run_until_state(dead), 100us);
    simulation.run_for(200s);
    EXPECT_EQ(simulation.monitor->read_peer("b/db").reason, state_reason::exited);
    EXPECT_GE(simulation.monitor->read_peer("b/db").get_level(), 8);
    EXPECT_EQ(simulation.monitor->events.size(), 1);
}

TEST(service, crash_is_reported_after_any_outage) {
    for (const duration outage : {1ms, 10ms, 150ms, 3000ms}) {
        service_cluster simulation;
        simulation.net.get_path(simulation.b_address, simulation.monitor_address).is_cut = true;
        simulation.page.liveness_futex.set(FUTEX_OWNER_DIED);
        simulation.request_service_poll();
        simulation.run_for(outage);
        simulation.net.get_path(simulation.b_address, simulation.monitor_address).is_cut = false;
        EXPECT_LE(simulation.run_until_state(dead),
                  outage < 15ms ? outage + 1ms : std::min(2 * outage, 1000ms + 0ns));
    }
}

TEST(service, clean_close_is_left_although_liveness_thread_exits) {
    service_cluster simulation;
    simulation.page.state.set(page_status::closed);
    simulation.page.liveness_futex.set(FUTEX_OWNER_DIED);
    EXPECT_LE(simulation.run_until_state(left), 100ms);
    EXPECT_EQ(simulation.monitor->count_transitions_to(dead), 0);
}

TEST(service, restart_is_new_incarnation_unaffected_by_replay) {
    service_cluster simulation;
    std::vector<sim::packet> captured_packets;
    simulation.net.tap = [&](const sim::packet& packet) { return captured_packets.push_back(packet), true; };
    simulation.page.liveness_futex.set(FUTEX_OWNER_DIED);
    simulation.run_for(1s);
    ASSERT_EQ(simulation.monitor->get_state("b/db"), dead);
    simulation.net.tap = nullptr;

    const shm::service_page new_page{};
    simulation.set_service(0, "db", 2, &new_page);
    EXPECT_LE(simulation.run_until_state(alive), 1ms);
    EXPECT_EQ(simulation.monitor->events.back().reason, state_reason::restarted);
    for (const sim::packet& packet : captured_packets) simulation.net.inject(packet);
    simulation.run_for(1s);
    EXPECT_EQ(simulation.monitor->events.size(), 2);
}

TEST(service, ended_service_is_requested_once_per_second) {
    service_cluster simulation;
    simulation.page.state.set(page_status::closed);
    simulation.run_for(2s);
    int request_count = 0;
    simulation.net.tap = [&](const sim::packet& packet) {
        return request_count += is_type(packet, message_type::request), true;
    };
    simulation.run_for(9s);
    EXPECT_EQ(request_count, 10);
}

TEST(service, a_hang_is_suspect_after_its_limit_and_only_progress_ends_it) {
    service_cluster simulation;
    simulation.page.hang_limit.set(800ms);
    simulation.run_with_progress(10s, 790ms);
    EXPECT_TRUE(simulation.monitor->events.empty());

    simulation.page.progress.add(1);
    const duration elapsed = simulation.run_until_state(suspect);
    EXPECT_TRUE(elapsed >= 800ms && elapsed <= 901ms) << elapsed.count();
    EXPECT_EQ(simulation.monitor->read_peer("b/db").reason, state_reason::hung);
    EXPECT_GE(simulation.monitor->read_peer("b/db").get_level(), 7.99);
    simulation.run_for(100s);
    EXPECT_EQ(simulation.monitor->events.size(), 1);

    simulation.page.progress.add(1);
    EXPECT_LE(simulation.run_until_state(alive), 51ms);
    EXPECT_EQ(simulation.monitor->get_state("b"), alive);
}

TEST(service, host_pause_is_not_reported_as_hang) {
    service_cluster simulation{{.interval = 5s}};
    simulation.page.hang_limit.set(100ms);
    simulation.run_with_progress(1s, 20ms);
    simulation.b->freeze(2s);
    simulation.run_for(2s + 30ms);
    simulation.run_with_progress(1s, 20ms);
    EXPECT_EQ(simulation.monitor->count_transitions_to(suspect), 0);
}

TEST(service, random_page_contents_do_not_affect_node) {
    for (std::uint64_t seed = 0; seed < 50; ++seed) {
        service_cluster simulation{{.interval = 100ms}, seed};
        for (int round = 0; round < 20; ++round, simulation.run_for(30ms)) {
            const std::uint64_t bits = simulation.net.get_random()();
            simulation.page.progress.set(bits);
            simulation.page.hang_limit.set(duration{static_cast<std::int64_t>(bits) >> bits % 64});
            if (round == 15)
                simulation.page.state.set(page_status{static_cast<std::uint32_t>(bits >> 32) >> bits % 32});
        }
        EXPECT_EQ(std::ranges::count(simulation.monitor->events, "b", &logged_event::peer), 0);
    }
}

struct daemon_restart : testing::Test {
    void stop_daemon() {
        simulation.b->submit(command::begin_shutdown{10s});
        simulation.run_until([&] { return simulation.b->local_node.get_shard(0).is_shutdown_complete(); },
                             1s);
        simulation.kill_host(*simulation.b);
    }

    service_cluster simulation;
};

TEST_F(daemon_restart, is_unknown_for_the_grace_and_then_suspect) {
    stop_daemon();
    for (const char* const peer : {"b", "b/db"}) {
        EXPECT_EQ(simulation.monitor->get_state(peer), unknown);
        EXPECT_EQ(simulation.monitor->read_peer(peer).reason, state_reason::grace);
    }
    simulation.run_for(9900ms);
    EXPECT_EQ(simulation.monitor->read_peer("b/db").get_level(), 0);
    EXPECT_EQ(simulation.monitor->events.size(), 2);
    simulation.run_for(400ms);
    EXPECT_EQ(simulation.monitor->count_peers(suspect), 2);
}

TEST_F(daemon_restart, may_take_the_whole_grace) {
    stop_daemon();
    simulation.run_for(9900ms);
    simulation.start_b();
    simulation.set_service(0, "db", 1, &simulation.page);
    simulation.run_for(5s);
    EXPECT_EQ(simulation.monitor->count_peers(alive), 2);
    EXPECT_EQ(simulation.monitor->count_transitions_to(suspect), 0);
}

TEST_F(daemon_restart, keeps_the_services_incarnation) {
    stop_daemon();
    simulation.run_for(5s);
    simulation.start_b();
    simulation.set_service(0, "db", 1, nullptr, message_type::grace);
    simulation.run_for(2s);
    EXPECT_EQ(simulation.monitor->get_state("b"), alive);
    EXPECT_EQ(simulation.monitor->get_state("b/db"), unknown);
    simulation.set_service(0, "db", 1, &simulation.page);
    EXPECT_LE(simulation.run_until_state(alive), 1ms);
    EXPECT_EQ(simulation.monitor->read_peer("b/db").reason, state_reason::heartbeat);
    simulation.run_for(60s);
    EXPECT_EQ(simulation.monitor->events.size(), 4);
}

TEST_F(daemon_restart, preserves_hung_status) {
    simulation.page.hang_limit.set(100ms);
    simulation.run_until_state(suspect);
    stop_daemon();
    simulation.start_b();
    simulation.set_service(0, "db", 1, nullptr, message_type::hung);
    simulation.set_service(0, "db", 1, &simulation.page);
    simulation.run_for(3s);
    EXPECT_EQ(std::ranges::count(simulation.monitor->events, "b/db", &logged_event::peer), 1);
}

TEST_F(daemon_restart, grace_is_not_extended_by_replay) {
    std::vector<sim::packet> captured_packets;
    simulation.net.tap = [&](const sim::packet& packet) { return captured_packets.push_back(packet), true; };
    stop_daemon();
    simulation.net.tap = nullptr;
    for (int second = 0; second < 11; ++second, simulation.run_for(1s)) {
        for (const sim::packet& packet : captured_packets) simulation.net.inject(packet);
    }
    EXPECT_EQ(simulation.monitor->count_peers(suspect), 2);
}

/// Runs for `length`, and adds each discovered peer as the control thread does.
void run_with_discovery(service_cluster& simulation, duration length) {
    for (const instant end_time = simulation.net.now() + length; simulation.net.now() < end_time;
         simulation.run_for(20ms)) {
        for (discovered_peer discovered;
             simulation.monitor->local_node.get_proxy(0).pop_discovered_peer(discovered);) {
            const std::string name{discovered.name.view()};
            if (!find_peer(simulation.monitor->get_segment(), name))
                simulation.monitor->set_peer({name, discovered.address});
        }
        simulation.monitor->port.wake();
    }
}

TEST(all_services, are_discovered_despite_loss_and_after_monitor_restart) {
    service_cluster simulation{{.interval = 100ms, .watches_services = true}};
    const shm::service_page page{};
    for (service_index index = 1; index <= 500; ++index)
        simulation.set_service(index, "s" + std::to_string(index), index + 1, &page);
    simulation.net.get_path(simulation.b_address, simulation.monitor_address).loss = 0.2;
    run_with_discovery(simulation, 10s);
    simulation.net.get_path(simulation.b_address, simulation.monitor_address).loss = 0;
    run_with_discovery(simulation, 2s);
    EXPECT_EQ(simulation.monitor->count_peers(alive), 502);

    int offer_count = 0;
    simulation.net.tap = [&](const sim::packet& packet) {
        return offer_count += is_type(packet, message_type::offer), true;
    };
    run_with_discovery(simulation, 3s);
    EXPECT_EQ(offer_count, 0);

    simulation.kill_host(*simulation.monitor);
    simulation.start_monitor();
    run_with_discovery(simulation, 500ms);
    EXPECT_EQ(simulation.monitor->count_peers(alive), 502);
}

TEST(all_services, include_service_that_crashed_before_discovery) {
    service_cluster simulation{{.interval = 100ms, .watches_services = true}};
    simulation.set_service(1, "brief", 7, nullptr, message_type::died);
    simulation.set_service(2, "done", 8, nullptr, message_type::goodbye);
    run_with_discovery(simulation, 1s);
    EXPECT_EQ(simulation.monitor->get_state("b/brief"), dead);
    EXPECT_FALSE(find_peer(simulation.monitor->get_segment(), "b/done"));
}

TEST(all_services, are_not_offered_unless_requested) {
    service_cluster simulation;
    simulation.set_service(1, "other", 7, &simulation.page);
    run_with_discovery(simulation, 2s);
    EXPECT_FALSE(find_peer(simulation.monitor->get_segment(), "b/other"));
}

}  // namespace
}  // namespace systole::test
