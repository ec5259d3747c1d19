#include <set>

#include "engine/control/request_error.hpp"
#include "engine/protocols/bfd/status_reader.hpp"
#include "engine/shm/name_index.hpp"
#include "tests/engine/protocols/bfd/packets.hpp"
#include "tests/support/expect_error.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {
namespace {

const net::endpoint monitor_address = make_address(1);
const net::endpoint router_address = make_address(2);

bfd_settings make_session(const net::endpoint& remote, bool is_multihop = false) {
    return {{.remote = {remote.address, is_multihop ? bfd::multihop_port : bfd::single_hop_port},
             .min_ttl = is_multihop ? std::uint8_t{0} : bfd::max_ttl},
            {to_microseconds(10ms), to_microseconds(10ms), 3}};
}

bfd_status get_peer_status(const host& node, std::string_view peer) {
    return bfd_status_reader{node.get_segment()}
        .find(find_peer(node.get_segment(), peer).value().slot)
        .value();
}

/// A monitor and a router, each of which has one session named after the other.
struct bfd_pair : testing::Test, cluster {
    void start_monitor(std::vector<peer_settings> extra_peers = {}) {
        extra_peers.push_back(make_bfd_peer("router", monitor_settings));
        monitor = &start_host(
            {monitor_address, swarm_cluster::make_identity_table("a"), extra_peers, port_settings});
    }
    void start_router(std::vector<peer_settings> extra_peers = {}) {
        extra_peers.push_back(make_bfd_peer("monitor", router_settings));
        router = &start_host({router_address, swarm_cluster::make_identity_table("r"), extra_peers});
    }
    void establish_session() {
        start_monitor();
        start_router();
        run_for(2s);
        ASSERT_EQ(monitor->get_state("router"), peer_state::alive);
        ASSERT_EQ(get_status().detection_time,
                  router_settings.timers.detect_multiplier *
                      duration{std::max(monitor_settings.timers.required_min_rx_interval,
                                        router_settings.timers.desired_min_tx_interval)});
        monitor->events.clear();
    }
    void use_auth(bfd::auth_type type) {
        monitor_settings.auth = router_settings.auth =
            std::make_shared<bfd::authentication>(bfd::authentication{type, {make_key(1, "secret")}});
    }

    duration run_until_state(peer_state expected_state, duration timeout = 15s) {
        return run_until([&] { return monitor->get_state("router") == expected_state; }, timeout);
    }
    [[nodiscard]] bfd_status get_status() const { return get_peer_status(*monitor, "router"); }

    static void apply_action(host& node, std::string_view name, bfd_action action) {
        ASSERT_TRUE(node.local_node.submit_peer_command(
            name, [&](peer_index peer) { return bfd_monitor::command{peer, action}; }));
        node.port.wake();
    }

    static void update_session(host& node, const std::string& name, const bfd_timers& timers,
                               std::shared_ptr<const bfd::authentication> auth = nullptr) {
        bfd_settings session = *find_bfd_settings(node.get_settings(name));
        session.timers = timers;
        session.auth = std::move(auth);
        ASSERT_TRUE(node.set_peer(make_bfd_peer(name, std::move(session))));
    }

    void inject(const bfd::control_packet& packet, const net::endpoint& from = router_address,
                std::uint16_t to_port = bfd::single_hop_port, std::uint8_t ttl = 255,
                std::uint32_t ifindex = 0) {
        net.inject(
            {{from.address, 50000}, {monitor_address.address, to_port}, encode_packet(packet), ttl, ifindex});
        run_for(20us);
    }

    bfd_settings monitor_settings = make_session(router_address);
    bfd_settings router_settings = make_session(monitor_address);
    sim::port::settings port_settings;
    host* monitor = nullptr;
    host* router = nullptr;
};

TEST_F(bfd_pair, a_crash_is_suspected_at_the_detection_time_with_a_rising_level) {
    router_settings.timers = {to_microseconds(20ms), to_microseconds(5ms), 5};
    establish_session();
    kill_host(*router);
    run_for(100us);
    const instant last_rx_time = monitor->read_peer("router").last_rx_time;
    run_until_state(peer_state::late);
    EXPECT_NEAR(monitor->read_peer("router").get_level(), 2.4, 0.2);
    run_until_state(peer_state::suspect);
    EXPECT_NEAR(to_real(net.now() - last_rx_time), 100e6, 1e4);
    EXPECT_NEAR(monitor->read_peer("router").get_level(), 8, 0.01);
    EXPECT_EQ(monitor->read_peer("router").reason, state_reason::timeout);
    EXPECT_TRUE(get_status().flap_count == 1 &&
                get_status().last_down_diagnostic == bfd::diagnostic::detection_time_expired);

    start_router();
    EXPECT_LT(run_until_state(peer_state::alive), 10ms);
    EXPECT_EQ(monitor->events.back().reason, state_reason::restarted);
}

TEST_F(bfd_pair, holds_at_one_millisecond_and_with_a_multiplier_of_one) {
    monitor_settings.timers = router_settings.timers = {to_microseconds(1ms), to_microseconds(1ms), 1};
    net.default_path.jitter = 50us;
    establish_session();
    run_for(3s);
    EXPECT_TRUE(monitor->events.empty() && get_status().flap_count == 0);
    EXPECT_LT(get_status().max_rx_gap, 1ms);
}

TEST_F(bfd_pair, a_unidirectional_path_failure_is_signalled) {
    establish_session();
    net.get_path(monitor_address, router_address).is_cut = true;
    EXPECT_LT(run_until_state(peer_state::suspect), 31ms);
    EXPECT_EQ(monitor->read_peer("router").reason, state_reason::signalled_down);
    EXPECT_GE(monitor->read_peer("router").get_level(), 7.99);
    EXPECT_EQ(get_status().remote.diagnostic, bfd::diagnostic::detection_time_expired);
    EXPECT_EQ(run_until_state(peer_state::alive, 5s), duration::max());
}

TEST_F(bfd_pair, admin_down_is_left_and_no_failure) {
    establish_session();
    apply_action(*router, "monitor", bfd_action::disable);
    EXPECT_LT(run_until_state(peer_state::left), 1ms);
    run_for(10s);
    apply_action(*router, "monitor", bfd_action::enable);
    EXPECT_LT(run_until_state(peer_state::alive), 1ms);

    ASSERT_TRUE(router->remove_peer("monitor"));
    EXPECT_LT(run_until_state(peer_state::left), 5ms);
    run_for(10s);
    EXPECT_EQ(monitor->get_state("router"), peer_state::left);
    ASSERT_TRUE(router->set_peer(make_bfd_peer("monitor", router_settings)));
    router->port.wake();
    EXPECT_LT(run_until_state(peer_state::alive), 5ms);
    EXPECT_EQ(monitor->count_transitions_to(peer_state::suspect), 0U);
}

TEST_F(bfd_pair, s6_8_16_leaving_repeats_admin_down_until_it_is_answered) {
    monitor_settings.timers = router_settings.timers = {to_microseconds(1s), to_microseconds(1s), 3};
    establish_session();
    net.get_path(router_address, monitor_address).is_cut = true;
    router->submit(command::begin_shutdown{});
    run_for(100ms);
    EXPECT_FALSE(router->local_node.get_shard(0).is_shutdown_complete());
    net.get_path(router_address, monitor_address).is_cut = false;
    EXPECT_LT(run_until([&] { return router->local_node.get_shard(0).is_shutdown_complete(); }, 5s), 1s);
    EXPECT_EQ(monitor->get_state("router"), peer_state::left);
}

std::vector<peer_settings> make_native_peers(std::size_t peer_count, const net::endpoint& address) {
    std::vector<peer_settings> peers;
    peers.reserve(peer_count);
    for (std::size_t index = 0; index < peer_count; ++index)
        peers.push_back({format_swarm_peer_name("p", index), address, 1s});
    return peers;
}

TEST_F(bfd_pair, shutdown_sends_admin_down_before_it_ends_native_subscriptions) {
    constexpr std::size_t native_count = 1000;
    const net::endpoint swarm_address = make_address(3);
    start_host({swarm_address, make_swarm_identity_table("p", native_count, 2)});
    start_monitor(make_native_peers(native_count, swarm_address));
    start_router();
    run_for(5s);
    ASSERT_EQ(monitor->count_peers(peer_state::alive), native_count + 1);

    std::size_t early_count = 0;
    std::size_t late_count = 0;
    bool is_admin_down_sent = false;
    net.tap = [&](const sim::packet& packet) {
        if (packet.to.address == router_address.address)
            is_admin_down_sent |= decode_packet(packet.payload).sender.state == bfd::state::admin_down;
        if (packet.to == swarm_address) ++(is_admin_down_sent ? late_count : early_count);
        return true;
    };
    monitor->submit(command::begin_shutdown{});
    ASSERT_LT(run_until([&] { return monitor->local_node.get_shard(0).is_shutdown_complete(); }, 5s), 5s);
    EXPECT_EQ(early_count, 0U);
    EXPECT_GE(late_count, native_count);
    EXPECT_EQ(router->get_state("monitor"), peer_state::left);
}

TEST_F(bfd_pair, native_peers_cannot_take_the_slots_that_are_reserved_for_sessions) {
    start_monitor();
    const std::size_t capacity = monitor->get_segment().geometry.get_capacity();
    ASSERT_EQ(capacity, host_settings{}.spare_slots);
    std::vector<peer_settings> peers = make_native_peers(capacity + 1, make_address(3));
    for (std::size_t index = 0; index < capacity; ++index) ASSERT_TRUE(monitor->set_peer(peers[index]));
    EXPECT_THROW(monitor->set_peer(peers.back()), request_error);
    EXPECT_TRUE(monitor->set_peer(make_bfd_peer("second", make_session(make_address(4)))));
}

TEST_F(bfd_pair, timers_change_while_up_without_a_transition) {
    establish_session();
    for (const duration interval : {500ms, 2ms, 50ms}) {
        update_session(*router, "monitor", {to_microseconds(interval), to_microseconds(interval), 3});
        run_for(2s);
        EXPECT_EQ(shm::to_duration(monitor->read_peer("router").suspect_after) / 1ms,
                  3 * std::max<duration>(interval, 10ms) / 1ms);
    }
    EXPECT_TRUE(monitor->events.empty());
}

TEST_F(bfd_pair, an_unresponsive_neighbour_is_suspected_only_after_a_successful_send) {
    start_monitor();
    monitor->port.send_status = net::tx_status::failed;
    EXPECT_EQ(run_until_state(peer_state::suspect), duration::max());
    monitor->port.send_status = net::tx_status::sent;
    const duration elapsed = run_until_state(peer_state::suspect);
    EXPECT_TRUE(elapsed > 2s && elapsed < 4s);
    EXPECT_EQ(monitor->read_peer("router").reason, state_reason::no_answer);
}

TEST_F(bfd_pair, a_neighbour_that_never_receives_our_packets_is_suspected) {
    net.get_path(monitor_address, router_address).is_cut = true;
    start_router();
    start_monitor();
    EXPECT_LT(run_until_state(peer_state::suspect), 11s);
    EXPECT_EQ(get_status().local.state, bfd::state::init);
}

TEST_F(bfd_pair, a_passive_monitor_waits_for_the_neighbour) {
    monitor_settings.is_passive = true;
    start_monitor();
    EXPECT_LT(run_until_state(peer_state::suspect), 10s);
    EXPECT_EQ(monitor->get_counters().sent_count.get(), 0U);
    start_router();
    EXPECT_LT(run_until_state(peer_state::alive), 1ms);
}

TEST_F(bfd_pair, a_restarted_monitor_raises_no_suspicion_during_session_setup) {
    use_auth(bfd::auth_type::meticulous_sha1);
    establish_session();
    for (const bool is_clean_shutdown : {false, true}) {
        if (is_clean_shutdown) monitor->submit(command::begin_shutdown{});
        run_for(1ms);
        kill_host(*monitor);
        start_monitor();
        EXPECT_LT(run_until_state(peer_state::alive), 8s);
        EXPECT_EQ(monitor->count_transitions_to(peer_state::suspect), 0U);
        run_for(1s);
    }
}

TEST_F(bfd_pair, s6_8_1_each_run_has_a_random_discriminator_and_sequence_number) {
    use_auth(bfd::auth_type::keyed_sha1);
    std::set<std::uint32_t> random_values;
    net.tap = [&](const sim::packet& packet) {
        if (packet.to.port == bfd::single_hop_port)
            random_values.insert({decode_packet(packet.payload).sender.discriminator,
                                  bfd::read_sequence_number(packet.payload)});
        return true;
    };
    for (int run = 0; run < 5; ++run) {
        start_monitor();
        run_for(1ms);
        kill_host(*monitor);
    }
    EXPECT_EQ(random_values.size(), 10U);
}

TEST_F(bfd_pair, keys_change_while_up_without_a_transition) {
    use_auth(bfd::auth_type::meticulous_sha1);
    establish_session();
    const bfd::auth_key old_key = make_key(1, "secret");
    const bfd::auth_key new_key = make_key(2, "fresh");
    const std::vector<bfd::authentication> stages{{monitor_settings.auth->type, {old_key, new_key}},
                                                  {monitor_settings.auth->type, {new_key, old_key}},
                                                  {monitor_settings.auth->type, {new_key}}};
    for (const bfd::authentication& stage : stages) {
        for (const auto& [node, peer] : {std::pair{monitor, "router"}, {router, "monitor"}}) {
            update_session(*node, peer, monitor_settings.timers,
                           std::make_shared<const bfd::authentication>(stage));
            run_for(100ms);
        }
    }
    EXPECT_TRUE(monitor->events.empty());
    update_session(*router, "monitor", monitor_settings.timers, monitor_settings.auth);
    EXPECT_LT(run_until_state(peer_state::suspect), 31ms) << "the monitor no longer has the old key";
}

TEST_F(bfd_pair, a_continuous_rx_flood_does_not_delay_transmission) {
    establish_session();
    shard& owner_shard = monitor->local_node.get_shard(0);
    const std::vector<net::rx_datagram> flood(net::max_burst_size, {.error = drop_reason::not_for_us});
    for (const duration delay : {10ms, 11ms}) owner_shard.step(net.now() + delay, {flood, false});
    EXPECT_EQ(owner_shard.get_pending_datagrams().size(), 1U);
}

TEST_F(bfd_pair, replayed_packets_do_not_keep_a_crashed_neighbour_alive) {
    use_auth(bfd::auth_type::meticulous_md5);
    establish_session();
    net.tap = [&](const sim::packet& packet) {
        for (int copy = 1; copy < 50 && packet.to.address == monitor_address.address; ++copy)
            net.inject(packet, copy * 5ms);
        return true;
    };
    run_for(100ms);
    kill_host(*router);
    EXPECT_LE(run_until_state(peer_state::suspect), 31ms);
    EXPECT_EQ(run_until_state(peer_state::alive, 1s), duration::max());
    EXPECT_GT(monitor->get_drop_count(drop_reason::replayed), 0U);
}

TEST_F(bfd_pair, a_local_stall_takes_the_session_down_without_suspicion) {
    for (const bool has_timestamps : {true, false}) {
        port_settings.has_timestamps = has_timestamps;
        establish_session();
        for (duration stall = 3ms; stall < 5s; stall = stall * 5 / 4) {
            monitor->freeze(stall);
            run_for(stall + 1500ms);
            EXPECT_EQ(monitor->get_state("router"), peer_state::alive);
        }
        EXPECT_GT(get_status().flap_count, 10U);
        EXPECT_EQ(router->count_transitions_to(peer_state::suspect), get_status().flap_count);
        EXPECT_EQ(monitor->count_transitions_to(peer_state::suspect), 0U);
        kill_host(*monitor);
        kill_host(*router);
    }
}

TEST_F(bfd_pair, a_stall_of_both_ends_causes_no_suspicion) {
    establish_session();
    for (duration stall = 15ms; stall < 50ms; stall += 1ms) {
        monitor->freeze(stall);
        router->freeze(stall + 1ms);
        run_for(200ms);
    }
    EXPECT_GT(get_status().flap_count, 10U);
    EXPECT_EQ(monitor->count_transitions_to(peer_state::suspect) +
                  router->count_transitions_to(peer_state::suspect),
              0U);
}

TEST_F(bfd_pair, a_crash_during_our_stall_is_suspected_a_slow_detection_time_later) {
    establish_session();
    monitor->freeze(600ms);
    run_for(20ms);
    kill_host(*router);
    run_for(581ms);
    EXPECT_EQ(monitor->read_peer("router").reason, state_reason::blind);
    EXPECT_NEAR(to_real(run_until_state(peer_state::suspect)), 3e9, 0.01e9);
}

TEST_F(bfd_pair, local_rx_drops_link_down_or_send_failures_cause_no_suspicion) {
    establish_session();
    const auto inject_fault = [&](auto& setting, auto faulty_value, duration length) {
        const auto original_value = std::exchange(setting, faulty_value);
        run_for(length);
        EXPECT_EQ(monitor->get_state("router"), peer_state::unknown);
        setting = original_value;
        EXPECT_LT(run_until_state(peer_state::alive), 2s);
        run_for(1s);
    };
    inject_fault(monitor->port.is_overflowing, true, 1s);
    inject_fault(monitor->port.is_link_up, false, 10s);
    inject_fault(monitor->port.send_status, net::tx_status::failed, 1s);
    inject_fault(monitor->port.send_status, net::tx_status::busy, 1s);
    EXPECT_EQ(monitor->count_transitions_to(peer_state::suspect), 0U);

    kill_host(*router);
    EXPECT_LE(run_until_state(peer_state::suspect), 31ms) << "past local faults must not delay the verdict";
}

TEST_F(bfd_pair, stalls_in_every_interval_hide_no_crash) {
    establish_session();
    kill_host(*router);
    for (int round = 0; round < 1000; ++round) {
        monitor->freeze(6ms);
        run_for(10ms);
    }
    EXPECT_EQ(monitor->get_state("router"), peer_state::suspect);
}

TEST_F(bfd_pair, rfc5881_s5_a_single_hop_needs_ttl_255) {
    net.default_path.hop_count = 1;
    start_monitor();
    start_router();
    EXPECT_LT(run_until_state(peer_state::suspect), 4s);
    EXPECT_EQ(monitor->get_drop_count(drop_reason::bad_ttl), monitor->get_counters().received_count.get());
}

TEST_F(bfd_pair, rfc5883_single_hop_and_multihop_to_one_address_are_independent) {
    start_monitor({make_bfd_peer("far", make_session(router_address, true))});
    start_router({make_bfd_peer("far", make_session(monitor_address, true))});
    run_for(1s);
    ASSERT_EQ(monitor->count_peers(peer_state::alive), 2U);
    inject(make_packet(bfd::state::down, get_status().local.discriminator), router_address,
           bfd::multihop_port);
    EXPECT_EQ(get_status().flap_count + get_peer_status(*monitor, "far").flap_count, 0U);
    apply_action(*router, "far", bfd_action::disable);
    run_for(1s);
    EXPECT_TRUE(monitor->get_state("far") == peer_state::left &&
                monitor->get_state("router") == peer_state::alive);
    apply_action(*router, "far", bfd_action::enable);
    net.get_path(router_address, monitor_address).hop_count = 3;
    run_for(1s);
    EXPECT_TRUE(monitor->get_state("far") == peer_state::alive &&
                monitor->get_state("router") == peer_state::suspect);
}

TEST_F(bfd_pair, s6_3_the_discriminator_alone_finds_the_session) {
    start_monitor();
    std::set<std::uint32_t> destinations;
    net.tap = [&](const sim::packet& packet) {
        return destinations.insert(packet.to.address.get_v4()), true;
    };
    const std::uint32_t local_discriminator = get_status().local.discriminator;
    inject(make_packet(bfd::state::down, 0), make_address(9));
    inject(make_packet(bfd::state::init, local_discriminator ^ 1U << 30));
    inject(make_packet(bfd::state::init, ~0U));
    EXPECT_EQ(monitor->get_drop_count(drop_reason::unknown_stream), 3U);
    inject(make_packet(bfd::state::init, local_discriminator), make_address(9));
    EXPECT_EQ(monitor->get_state("router"), peer_state::alive);
    EXPECT_EQ(destinations, std::set{router_address.address.get_v4()}) << "RFC 5881 section 6";
}

TEST_F(bfd_pair, rfc5881_s3_a_first_packet_is_matched_by_ifindex_and_on_point_to_point_by_ifindex_only) {
    bfd_settings second_session = monitor_settings;
    bfd_settings tunnel = make_session(make_address(7));
    monitor_settings.path.ifindex = 1;
    second_session.path.ifindex = 2;
    tunnel.path.ifindex = 3;
    tunnel.path.is_point_to_point = true;
    start_monitor({make_bfd_peer("second", second_session), make_bfd_peer("tunnel", tunnel)});
    inject(make_packet(bfd::state::down, 0), router_address, bfd::single_hop_port, 255, 2);
    inject(make_packet(bfd::state::down, 0), make_address(9), bfd::single_hop_port, 255, 3);
    EXPECT_EQ(get_status().local.state, bfd::state::down);
    EXPECT_EQ(get_peer_status(*monitor, "second").local.state, bfd::state::init);
    EXPECT_EQ(get_peer_status(*monitor, "tunnel").local.state, bfd::state::init);
}

TEST_F(bfd_pair, rfc5881_s4_many_sessions_beside_native_peers_have_unique_ports_and_discriminators) {
    constexpr std::uint32_t session_count = 600;
    std::vector<peer_settings> watched_peers{{"r", router_address, 10ms}};
    std::vector<peer_settings> router_peers;
    std::vector<net::ip_address> addresses;
    for (std::uint32_t index = 0; index < session_count; ++index) {
        addresses.push_back(net::ip_address::from_v4(__builtin_bswap32(0xc613'0000 + index)));
        bfd_settings reverse_session = router_settings;
        reverse_session.path.local = addresses.back();
        watched_peers.push_back(make_bfd_peer(std::to_string(index), make_session({addresses.back()})));
        router_peers.push_back(make_bfd_peer(std::to_string(index), reverse_session));
    }
    start_monitor(watched_peers);
    start_router(router_peers);
    router->port.secondary_addresses = addresses;
    std::set<std::pair<std::uint32_t, std::uint16_t>> pairs;
    std::set<std::uint16_t> ports;
    net.tap = [&](const sim::packet& packet) {
        if (packet.to.port != bfd::single_hop_port || packet.from.address != monitor_address.address)
            return true;
        pairs.emplace(decode_packet(packet.payload).sender.discriminator, packet.from.port);
        return ports.insert(packet.from.port), true;
    };
    run_for(200ms);
    EXPECT_EQ(monitor->count_peers(peer_state::alive), session_count + 2);
    EXPECT_TRUE(pairs.size() == session_count + 1 && ports.size() == session_count + 1 &&
                *ports.begin() >= 49152);

    // After a stall, the sessions that have waited longest send first.
    const instant stall_start_time = net.now() + 10ms;
    std::map<std::uint16_t, instant> last_send_times;
    std::vector<instant> previous_send_times;
    net.tap = [&](const sim::packet& packet) {
        if (packet.to.port != bfd::single_hop_port || packet.from.address != monitor_address.address)
            return true;
        const instant previous_send_time = std::exchange(last_send_times[packet.from.port], net.now());
        if (net.now() > stall_start_time) previous_send_times.push_back(previous_send_time);
        return true;
    };
    run_for(10ms);
    monitor->freeze(10ms);
    run_for(11ms);
    ASSERT_GE(previous_send_times.size(), session_count);
    EXPECT_LT(std::ranges::max(std::span{previous_send_times}.first(64)), stall_start_time - 5ms);

    run_for(100ms);
    kill_host(*router);
    run_for(41ms);
    EXPECT_GE(monitor->count_peers(peer_state::suspect), session_count + 1);
}

TEST_F(bfd_pair, reused_session_id_rejects_the_previous_discriminator) {
    monitor = &start_host({.address = monitor_address,
                           .identities = swarm_cluster::make_identity_table("a"),
                           .spare_slots = 2});
    std::uint32_t previous_discriminator = ~0U;
    for (std::uint64_t round = 1; round <= 7; ++round) {
        ASSERT_TRUE(monitor->set_peer(make_bfd_peer("router", monitor_settings)));
        monitor->port.wake();
        run_for(1ms);
        inject(make_packet(bfd::state::init, previous_discriminator));
        EXPECT_EQ(monitor->get_drop_count(drop_reason::unknown_stream), round);
        previous_discriminator = get_status().local.discriminator;
        inject(make_packet(bfd::state::init, previous_discriminator));
        EXPECT_EQ(monitor->get_state("router"), peer_state::alive);
        ASSERT_TRUE(monitor->remove_peer("router"));
    }
}

TEST_F(bfd_pair, a_node_that_started_without_bfd_peers_can_add_one) {
    monitor =
        &start_host({monitor_address, swarm_cluster::make_identity_table("a"), {{"r", router_address}}});
    EXPECT_EQ(monitor->get_segment().geometry.slots_per_shard, 3U) << "no slot is reserved for BFD";
    monitor->port.open_listeners(std::array{monitor_settings.path.get_listen_endpoint()});
    inject(make_packet(bfd::state::down, 0));
    EXPECT_EQ(monitor->get_drop_count(drop_reason::unknown_stream), 1U);

    ASSERT_TRUE(monitor->set_peer(make_bfd_peer("router", monitor_settings)));
    router = &start_host({router_address,
                          swarm_cluster::make_identity_table("r"),
                          {make_bfd_peer("monitor", router_settings)}});
    EXPECT_LT(run_until_state(peer_state::alive), 3s);
    run_for(1s);
    EXPECT_EQ(monitor->get_state("r"), peer_state::alive);
}

}  // namespace
}  // namespace systole::test
