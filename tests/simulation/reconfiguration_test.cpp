#include "tests/support/service_cluster.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

using enum peer_state;
using native::message_type;

void change_interval(swarm_cluster& simulation, duration interval) {
    ASSERT_TRUE(
        simulation.monitor->set_peer({"b", simulation.b_address, interval, simulation.options.detector}));
    simulation.monitor->port.wake();
}

TEST(changed_interval, causes_no_suspicion_under_any_detector) {
    for (const std::string_view detector : detect::all_detectors::names) {
        swarm_cluster simulation{{.swarm_size = 1, .detector = std::string{detector}}};
        simulation.warm_up();
        for (const duration interval : {1000ms, 5ms, 40ms, 39ms}) {
            change_interval(simulation, interval);
            simulation.run_for(20s);
            EXPECT_EQ(simulation.monitor->read_peer("b").announced_interval, interval);
        }
        EXPECT_EQ(simulation.monitor->count_transitions_to(suspect), 0) << detector;
        simulation.kill_host(*simulation.b);
        EXPECT_LE(simulation.run_until_state(suspect), 1s) << detector;
    }
}

TEST(changed_interval, survives_the_loss_of_any_two_packets) {
    for (const duration interval : {2ms, 300ms}) {
        for (int first_lost_index = 0; first_lost_index < 12; ++first_lost_index) {
            swarm_cluster simulation{{.swarm_size = 1}};
            simulation.warm_up();
            int packet_count = 0;
            simulation.net.tap = [&](const sim::packet& packet) {
                const int packet_index =
                    packet.from == simulation.b_address || packet.to == simulation.b_address ? packet_count++
                                                                                             : -1;
                return packet_index != first_lost_index && packet_index != first_lost_index + 1;
            };
            change_interval(simulation, interval);
            simulation.run_for(6s);
            EXPECT_EQ(simulation.monitor->read_peer("b").announced_interval, interval);
            EXPECT_EQ(simulation.monitor->count_transitions_to(suspect), 0) << first_lost_index;
        }
    }
}

TEST(changed_address, keeps_verdict_until_heartbeat_from_new_address) {
    swarm_cluster simulation{{.swarm_size = 1}};
    simulation.warm_up();
    simulation.kill_host(*simulation.b);
    simulation.run_until_state(suspect);
    simulation.monitor->set_peer({"b", make_address(9), 10ms});
    simulation.run_for(2s);
    EXPECT_EQ(simulation.monitor->get_state("b"), suspect);
    simulation.start_host({make_address(9), simulation.make_identity_table("b")});
    EXPECT_LE(simulation.run_until_state(alive), 1s);
}

TEST(changed_address, ignores_packets_from_old_address) {
    swarm_cluster simulation{{.swarm_size = 1}};
    simulation.warm_up();
    // The cancellation is lost, so the old stream continues.
    simulation.net.get_path(simulation.monitor_address, simulation.b_address).is_cut = true;
    simulation.monitor->set_peer({"b", make_address(9), 10ms});
    EXPECT_LE(simulation.run_until_state(suspect), 1200ms);
    simulation.b->submit(command::begin_shutdown{});
    simulation.run_for(1s);
    EXPECT_EQ(simulation.monitor->get_state("b"), suspect);
}

TEST(changed_address, of_alive_peer_causes_no_suspicion_or_restart) {
    swarm_cluster simulation{{.swarm_size = 1}};
    simulation.warm_up();
    simulation.monitor->set_peer({"b", make_address(9), 10ms});
    simulation.run_for(100ms);
    EXPECT_LE(simulation.monitor->get_drop_count(drop_reason::unknown_stream), 1)
        << "the previous stream was not cancelled";
    simulation.monitor->set_peer({"b", simulation.b_address, 1s});
    simulation.run_for(200s);
    ASSERT_EQ(simulation.monitor->events.size(), 2);
    EXPECT_EQ(simulation.monitor->events[0].to, unknown);
    EXPECT_EQ(simulation.monitor->events[1].reason, state_reason::heartbeat);
}

TEST(removed_peer, releases_its_profile) {
    swarm_cluster simulation{{.swarm_size = 1}};
    for (int round = 1; round <= 200; ++round) {
        simulation.monitor->set_peer({"p-0", simulation.swarm_address, 10ms + round * 1us, "phi"});
        simulation.monitor->remove_peer("b");
        simulation.run_for(1100ms);
        simulation.monitor->set_peer({"b", simulation.b_address, 20ms + round * 1us, "phi"});
    }
    simulation.run_for(1s);
    EXPECT_EQ(simulation.monitor->count_peers(alive), 2);
    simulation.monitor->remove_peer("b");
    simulation.run_for(1s);
    simulation.monitor->local_node.get_registry().release_retired();
    EXPECT_EQ(simulation.monitor->local_node.get_registry().get_store().get_profiles().size(), 1);
}

TEST(removed_peer, no_longer_shortens_shard_timeout) {
    swarm_cluster simulation{{.swarm_size = 1, .interval = 100ms}};
    simulation.warm_up();
    const auto get_timeout = [&] {
        return simulation.monitor->get_segment().shards[0].progress.max_blind_time.get();
    };
    const duration initial_timeout = get_timeout();
    for (const bool is_removed : {true, false}) {
        simulation.monitor->remove_peer("b");
        simulation.run_for(2s);
        simulation.monitor->set_peer({"b", simulation.b_address, 1ms});
        simulation.run_for(100ms);
        EXPECT_LT(get_timeout(), initial_timeout);
        is_removed ? simulation.monitor->remove_peer("b")
                   : simulation.monitor->set_peer({"b", simulation.b_address, 1s});
        simulation.run_for(2s);
        EXPECT_EQ(get_timeout(), initial_timeout);
        if (is_removed) simulation.monitor->set_peer({"b", simulation.b_address});
    }
}

TEST(removed_peer, offers_services_again_when_removal_notice_was_lost) {
    service_cluster simulation{{.interval = 100ms, .watches_services = true}};
    discovered_peer discovered;
    while (simulation.monitor->local_node.get_proxy(0).pop_discovered_peer(discovered)) {
    }
    simulation.net.get_path(simulation.monitor_address, simulation.b_address).is_cut = true;
    for (const char* const name : {"b", "b/db"}) simulation.monitor->remove_peer(name);
    simulation.run_for(2s);
    simulation.net.get_path(simulation.monitor_address, simulation.b_address).is_cut = false;
    simulation.monitor->set_peer(simulation.peers[0]);
    simulation.run_for(1s);
    ASSERT_TRUE(simulation.monitor->local_node.get_proxy(0).pop_discovered_peer(discovered));
    EXPECT_EQ(discovered.name.view(), "b/db");
}

const net::cluster_key old_key{1};
const net::cluster_key new_key{2};

void set_keys(host& node, const net::key_ring& keys) {
    node.submit(native::configure_command{keys, 10s, false});
}

TEST(changed_keys, cause_no_suspicion_for_any_order_and_timing) {
    for (std::uint64_t seed = 0; seed < 12; ++seed) {
        swarm_cluster simulation{{.seed = seed, .swarm_size = 4, .interval = 100ms}};
        simulation.warm_up();
        int grant_count = 0;
        simulation.net.tap = [&](const sim::packet& packet) {
            return !is_type(packet, message_type::grant) || ++grant_count % 2 == 0;
        };
        std::array nodes{simulation.monitor, simulation.b, simulation.swarm};
        for (const auto& keys :
             {net::key_ring{old_key, new_key}, net::key_ring{new_key, old_key}, net::key_ring{new_key}}) {
            std::ranges::shuffle(nodes, simulation.net.get_random());
            for (host* const node : nodes) {
                set_keys(*node, keys);
                simulation.run_for(
                    seed % 3 == 0 ? 1ms : static_cast<int>(simulation.net.get_random()() % 30'000) * 1ms);
            }
        }
        simulation.run_for(200s);
        EXPECT_TRUE(simulation.monitor->events.empty()) << seed;
        EXPECT_EQ(simulation.monitor->get_drop_count(drop_reason::bad_mac), 0);
    }
}

TEST(changed_keys, peer_with_retired_key_becomes_suspect) {
    swarm_cluster simulation{{.swarm_size = 1, .interval = 100ms}};
    simulation.warm_up();
    set_keys(*simulation.monitor, net::key_ring{new_key});
    EXPECT_LE(simulation.run_until_state(suspect, 120s), 40s);
}

struct enrolment : testing::Test {
    enrolment() {
        monitor.submit(native::configure_command{net::key_ring{old_key}, 10s, true});
        enrolling_host.submit(
            native::enrol_command{3, make_address(1), shm::name_text::from_string("guest")});
    }

    std::vector<discovered_peer> collect_discovered_peers(duration length) {
        simulation.run_for(length);
        std::vector<discovered_peer> result;
        for (discovered_peer discovered; monitor.local_node.get_proxy(0).pop_discovered_peer(discovered);)
            result.push_back(discovered);
        return result;
    }

    cluster simulation;
    host& monitor = simulation.start_host({make_address(1), swarm_cluster::make_identity_table("a")});
    host& enrolling_host =
        simulation.start_host({make_address(2), swarm_cluster::make_identity_table("guest")});
};

TEST_F(enrolment, is_reported_until_peer_is_added) {
    const auto discovered = collect_discovered_peers(1ms);
    ASSERT_EQ(discovered.size(), 1);
    EXPECT_EQ(discovered[0].name.view(), "guest");
    EXPECT_EQ(discovered[0].address, make_address(2));
    collect_discovered_peers(200s);
    EXPECT_EQ(collect_discovered_peers(10s).size(), 2);
    monitor.set_peer({"guest", make_address(2)});
    EXPECT_EQ(collect_discovered_peers(200s).size(), 0);
}

TEST_F(enrolment, requires_discovery_enabled_and_matching_key) {
    monitor.submit(native::configure_command{net::key_ring{old_key}, 10s, false});
    EXPECT_EQ(collect_discovered_peers(10s).size(), 0);
    EXPECT_GT(monitor.get_drop_count(drop_reason::not_admitted), 0);
    monitor.submit(native::configure_command{net::key_ring{new_key}, 10s, true});
    EXPECT_EQ(collect_discovered_peers(10s).size(), 0);
    EXPECT_GT(monitor.get_drop_count(drop_reason::bad_mac), 0);
}

TEST_F(enrolment, rejects_delayed_or_readdressed_replay) {
    std::vector<sim::packet> captured_packets;
    simulation.net.tap = [&](const sim::packet& packet) { return captured_packets.push_back(packet), true; };
    ASSERT_EQ(collect_discovered_peers(1ms).size(), 1);
    simulation.net.tap = nullptr;
    simulation.kill_host(enrolling_host);
    for (sim::packet packet : captured_packets) {
        simulation.net.inject(packet, 90s);
        packet.from = make_address(7);
        simulation.net.inject(packet);
    }
    EXPECT_EQ(collect_discovered_peers(100s).size(), 0);
}

}  // namespace
}  // namespace systole::test
