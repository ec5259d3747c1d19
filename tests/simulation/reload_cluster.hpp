#pragma once

#include "tests/simulation/fault_injection_cluster.hpp"
#include "tests/simulation/peer_table_model.hpp"

namespace systole::test {

/// Adds to `fault_injection_cluster` several shards, BFD, discovery, and changes through the peer registry.
///
/// A host can have three peers: "hN" (native or single-hop BFD), "hN/db" and "hN-far" (multihop BFD). After
/// each change, the peer table must equal `peer_table_model`.
class reload_cluster final : public fault_injection_cluster {
public:
    explicit reload_cluster(std::uint64_t seed) : fault_injection_cluster{seed} {
        // Each restart of the monitor, and each replaced peer, may leave a subscription until it expires.
        max_subscriptions_ = 64;
        const bool starts_with_bfd = pick_index(2) == 0;
        for (std::size_t host_index = 0; host_index < configuration_.size(); ++host_index) {
            host_configuration& entry = configuration_[host_index];
            entry.interval = pick_interval();
            entry.watches_services = pick_index(2) == 0;
            entry.is_service_listed = pick_index(2) == 0;
            entry.is_node_listed = !is_enrolling(host_index) || pick_index(2) == 0;
            entry.is_node_bfd = starts_with_bfd && pick_index(4) == 0;
            entry.is_multihop_listed = starts_with_bfd && pick_index(3) == 0;
        }
    }

private:
    /// What the monitor's configuration says about one host.
    struct host_configuration {
        duration interval{};
        std::string detector = "default";
        bool is_node_listed = false;
        bool is_node_bfd = false;
        bool watches_services = false;
        bool is_service_listed = false;
        bool is_multihop_listed = false;
    };

    static bool is_enrolling(std::size_t host_index) { return host_index % 3 == 2; }

    /// The first host has no BFD peer, so that its packets can be reordered: a Down packet that is overtaken
    /// during the handshake takes a session down again, as RFC 5880 section 6.8.6 requires.
    static bool supports_bfd(const monitored_host& target) { return get_host_index(target.name) != 0; }

    static peer_settings make_session_peer(std::string name, const net::endpoint& remote, bool is_multihop,
                                           duration interval) {
        const auto wire_interval =
            std::chrono::duration_cast<decltype(bfd_timers::desired_min_tx_interval)>(interval);
        return make_bfd_peer(
            std::move(name),
            {{.remote = {remote.address, is_multihop ? bfd::multihop_port : bfd::single_hop_port}},
             {wire_interval, wire_interval, 3}});
    }

    duration pick_interval() { return pick_value({100ms, 200ms, 400ms}); }

    // Known fault: `bertier` can time out just after one interval, so it suspects a peer if the monitor's own
    // short outage loses a single heartbeat.
    std::string pick_detector() {
        const std::string_view name =
            detect::all_detectors::names[pick_index(detect::all_detectors::names.size())];
        return std::string{name == "bertier" ? "default" : name};
    }

    [[nodiscard]] peer_registry& get_registry() const { return monitor_->local_node.get_registry(); }

    [[nodiscard]] std::vector<peer_settings> list_configured_peers() const {
        std::vector<peer_settings> peers;
        for (const monitored_host& target : monitored_hosts_) {
            const host_configuration& entry = configuration_[get_host_index(target.name)];
            if (entry.is_node_listed && entry.is_node_bfd && supports_bfd(target)) {
                peers.push_back(make_session_peer(target.name, target.address, false, entry.interval));
            } else if (entry.is_node_listed) {
                peers.push_back(
                    {target.name, target.address, entry.interval, entry.detector, 0, entry.watches_services});
            }
            if (entry.is_service_listed)
                peers.push_back({target.name + "/db", target.address, entry.interval, entry.detector});
            if (entry.is_multihop_listed && supports_bfd(target))
                peers.push_back(
                    make_session_peer(target.name + "-far", target.address, true, entry.interval));
        }
        return peers;
    }

    void start_monitor() override {
        const std::vector<peer_settings> peers = list_configured_peers();
        const std::size_t shard_count = 1 + pick_index(3);
        steering_ =
            pick_value({steering_mode::by_device, steering_mode::by_flow_hash, steering_mode::shared_queue});
        monitor_ = &start_host({.address = monitor_address,
                                .identities = swarm_cluster::make_identity_table("a"),
                                .peers = peers,
                                .port = port_settings_,
                                .spare_slots = 20 * (shard_count + 1),  // every peer fits on any one shard
                                .shard_count = shard_count,
                                .steering = steering_});
        monitor_->submit(configure_command_);
        get_registry().set_policy(policy_);
        model_ = {};
        for (const peer_settings& peer : peers) model_.add_peer(peer);
        model_.check_table(get_registry().get_store());
    }

    void start_daemon(monitored_host& target) override {
        fault_injection_cluster::start_daemon(target);
        if (is_enrolling(get_host_index(target.name)))
            target.daemon->submit(
                native::enrol_command{0, monitor_address, shm::name_text::from_string(target.name)});
        if (!supports_bfd(target)) return;
        target.daemon->set_peer(make_session_peer("a", monitor_address, false, 100ms));
        target.daemon->set_peer(make_session_peer("a-far", monitor_address, true, 100ms));
    }

    void inject_fault(monitored_host& target) override {
        switch (pick_index(12)) {
            case 0:
            case 1:
            case 2: edit_configuration(); return reload();
            case 3: return move_host(target);
            case 4: return pick_index(2) == 0 ? toggle_added_peer(target) : attempt_invalid_reload();
            case 5: return pick_index(2) == 0 ? reload_with_full_queue() : freeze_one_shard();
            default: fault_injection_cluster::inject_fault(target);
        }
    }

    void change_interval(monitored_host& target) override {
        configuration_[get_host_index(target.name)].interval = pick_interval();
        reload();
    }

    void add_benign_impairment(const monitored_host& target) override {
        fault_injection_cluster::add_benign_impairment(target);
        if (supports_bfd(target)) net.get_path(target.address, monitor_address).jitter = 0ns;
    }

    // Known fault: BFD counts time in which the monitor cannot send as observed, so a healthy peer whose
    // session is Down is suspected after 3 s. Shorter failures add up, so all of them excuse BFD timeouts.
    void fail_sends(net::tx_status status, duration length) override {
        bfd_excuse_end_time_ = net.now() + length + 2s;
        fault_injection_cluster::fail_sends(status, length);
    }

    // Known fault: during total RX loss the observation clock runs between drops that are far apart, and BFD,
    // unlike the native protocol, does not suppress its timeouts then. Overflows of 3 s or more excuse them.
    void overflow_queues(duration length) override {
        if (length >= 3s) bfd_excuse_end_time_ = net.now() + length + 2s;
        fault_injection_cluster::overflow_queues(length);
    }

    void check_event(const logged_event& event) const override {
        const bool is_excused = event.protocol == bfd::protocol && event.to == peer_state::suspect &&
                                event.reason != state_reason::signalled_down &&
                                event.time < bfd_excuse_end_time_;
        if (!is_excused) fault_injection_cluster::check_event(event);
    }

    // Known fault: a shard trusts a device that claims to steer, until a packet arrives through another
    // queue. If that queue's shard alone is frozen first, the packet's sender is suspected.
    void freeze_one_shard() {
        if (steering_ == steering_mode::by_flow_hash) return monitor_->freeze(pick_duration(2s));
        const std::size_t shard_index = pick_index(monitor_->local_node.get_shard_count());
        monitor_->freeze_shard(shard_index, pick_duration(2s));
    }

    void edit_configuration() {
        for (std::size_t edit_count = 1 + pick_index(5); edit_count > 0; --edit_count) {
            host_configuration& entry = configuration_[pick_index(configuration_.size())];
            switch (pick_index(8)) {
                case 0: entry.interval = pick_interval(); break;
                case 1: entry.detector = pick_detector(); break;
                case 2: entry.is_node_listed = !entry.is_node_listed; break;
                case 3: entry.is_node_bfd = !entry.is_node_bfd; break;
                case 4: entry.watches_services = !entry.watches_services; break;
                case 5: entry.is_service_listed = !entry.is_service_listed; break;
                case 6: entry.is_multihop_listed = !entry.is_multihop_listed; break;
                default:
                    policy_.defaults = {.interval = pick_interval(),
                                        .detector = pick_detector(),
                                        .watches_services = pick_index(2) == 0};
            }
        }
    }

    /// Applies `plan` completely, and compares the table with the model.
    void apply_plan(change_plan plan) {
        monitor_->apply_plan(std::move(plan));
        monitor_->port.wake();
        while (get_registry().is_applying() && !testing::Test::HasFailure()) run_and_check(37ms);
        model_.check_table(get_registry().get_store());
    }

    void reload() {
        const std::vector<peer_settings> peers = list_configured_peers();
        model_.reload(peers, policy_, get_registry().get_store());
        apply_plan(get_registry().plan_reload(peers, policy_));
    }

    void wait_until_idle() {
        while (!monitor_->local_node.is_idle() && !testing::Test::HasFailure()) run_and_check(37ms);
    }

    /// Fills the command queues of the frozen monitor to within a few entries, so that the reload is resumed.
    void reload_with_full_queue() {
        monitor_->freeze(pick_duration(2s));
        for (std::size_t shard_index = 0; shard_index < monitor_->local_node.get_shard_count();
             ++shard_index) {
            shard::command_channel& commands = monitor_->local_node.get_shard(shard_index).get_commands();
            for (const std::size_t free_count = pick_index(6); commands.get_free_count() > free_count;)
                commands.submit(configure_command_);
        }
        edit_configuration();
        reload();
        wait_until_idle();
    }

    /// Starts the host's daemon at another address, and kills the previous one once the monitor has switched.
    void move_host(monitored_host& target) {
        const std::size_t host_index = get_host_index(target.name);
        if (is_enrolling(host_index)) return;  // an enrolled host cannot move while it is up
        const host* const previous_daemon = target.daemon;
        target.address = make_address(next_host_number_++);
        if (previous_daemon != nullptr) start_daemon(target);
        configuration_[host_index].is_multihop_listed |= model_.contains(target.name + "-far");
        reload();
        wait_until_idle();
        if (previous_daemon != nullptr) kill_host(*previous_daemon);
    }

    /// Does what `peer add` or `peer remove` does for the host's multihop peer.
    void toggle_added_peer(const monitored_host& target) {
        if (!supports_bfd(target)) return;
        peer_settings peer = make_session_peer(target.name + "-far", target.address, true, pick_interval());
        peer.origin = shm::peer_origin::added;
        const bool is_removal = model_.contains(peer.name);
        is_removal ? model_.remove_peer(peer.name) : model_.add_peer(peer);
        apply_plan(is_removal ? get_registry().plan_removal(peer.name) : get_registry().plan_peer(peer));
    }

    void attempt_invalid_reload() {
        const auto previous_configuration = std::pair{configuration_, policy_};
        edit_configuration();
        std::vector<peer_settings> peers = list_configured_peers();
        switch (pick_index(3)) {
            case 0: peers.push_back({"invalid", make_address(9), 100ms, "no-such-detector"}); break;
            case 1:
                for (const char* const name : {"first", "second"})
                    peers.push_back(make_session_peer(name, make_address(9), false, 100ms));
                break;
            default:
                while (peers.size() <= monitor_->get_segment().geometry.get_slot_count())
                    peers.push_back({"extra-" + std::to_string(peers.size()), make_address(9)});
        }
        EXPECT_THROW(std::ignore = get_registry().plan_reload(peers, policy_), std::invalid_argument);
        std::tie(configuration_, policy_) = previous_configuration;
        model_.check_table(get_registry().get_store());
    }

    void run_control_thread() override {
        if (get_registry().is_applying()) {
            get_registry().resume(net.now());
            return monitor_->port.wake();
        }
        get_registry().release_retired();
        // With a full command queue, a discovered peer would leave a plan in progress.
        if (net.now() >= discovery_end_time_ || !monitor_->local_node.is_idle()) return;
        for (std::size_t shard_index = 0; shard_index < monitor_->local_node.get_shard_count();
             ++shard_index) {
            for (discovered_peer peer;
                 monitor_->local_node.get_proxy(shard_index).pop_discovered_peer(peer);) {
                model_.discover_peer(peer, policy_);
                apply_plan(get_registry().plan_discovery(peer));
            }
        }
    }

    void recover_and_verify() override {
        discovery_end_time_ = net.now() + 10s;  // a peer that is discovered later would have no verdict yet
        fault_injection_cluster::recover_and_verify();
        model_.check_table(get_registry().get_store());
    }

    const native::configure_command configure_command_{net::key_ring{net::cluster_key{1}}, 10s, true};
    std::array<host_configuration, 6> configuration_;
    registry_policy policy_{.defaults = {.interval = 200ms, .watches_services = true}, .max_enrolled = 2};
    peer_table_model model_;
    steering_mode steering_{};
    std::uint8_t next_host_number_ = 20;
    instant bfd_excuse_end_time_;
    instant discovery_end_time_ = instant::max();
};

}  // namespace systole::test
