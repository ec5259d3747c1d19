#pragma once

#include <deque>
#include <map>

#include "engine/shm/name_index.hpp"
#include "tests/support/swarm_cluster.hpp"

namespace systole::test {

/// A monitored host with one service, and its true state.
struct monitored_host {
    std::string name;
    net::endpoint address;
    bool is_fault_free;  ///< no fault is injected into the host or its paths, so it must never be suspected
    host* daemon = nullptr;
    instant epoch;
    std::uint64_t incarnation = 1;
    std::deque<shm::service_page> pages = std::deque<shm::service_page>(1);
    bool has_crashed = false;    ///< any incarnation of the service has crashed
    bool has_shut_down = false;  ///< any run of the daemon has ended cleanly, which BFD reports as `left`
    duration interval{};
};

/// A monitor with one shard that watches six hosts, "h0" to "h5", and their services "hN/db" with the native
/// protocol. The seed selects faults of the monitor, of the last three hosts and of their paths. The
/// invariants:
///
/// - No peer of a fault-free host is suspected.
/// - Only a service that has crashed is `dead`, and only a BFD peer that has shut down is `left`.
/// - No peer reads `alive` while its heartbeat is overdue.
/// - Once the faults end, every peer reaches its true state, and the reader's events add up to the table.
///
/// Regression seeds depend on the order and number of the random draws in this class, so do not change them.
class fault_injection_cluster : public cluster {
public:
    explicit fault_injection_cluster(std::uint64_t seed) : cluster{seed} {}
    fault_injection_cluster(const fault_injection_cluster&) = delete;
    fault_injection_cluster& operator=(const fault_injection_cluster&) = delete;
    virtual ~fault_injection_cluster() = default;

    /// Starts the hosts, injects `fault_count` faults and verifies the recovery. It stops at the first
    /// failure.
    void run_scenario(int fault_count) {
        for (std::uint8_t host_index = 0; host_index < 6; ++host_index) {
            monitored_host& target = monitored_hosts_.emplace_back(monitored_host{
                "h" + std::to_string(host_index), make_address(10 + host_index), host_index < 3});
            target.epoch = net.now() - 1s;
            target.interval = pick_value({20ms, 50ms, 200ms});
            start_daemon(target);
        }
        port_settings_.has_timestamps = pick_index(2) == 0;
        port_settings_.queue_depth = pick_value<std::size_t>({16, 256, 4096});
        start_monitor();
        for (; fault_count > 0 && !testing::Test::HasFailure(); --fault_count) {
            inject_fault(monitored_hosts_[pick_index(monitored_hosts_.size())]);
            run_and_check(pick_duration(600ms));
        }
        if (!testing::Test::HasFailure()) recover_and_verify();
    }

protected:
    static inline const net::endpoint monitor_address = make_address(1);

    std::size_t pick_index(std::size_t choice_count) { return net.get_random()() % choice_count; }
    duration pick_duration(duration max_duration) {
        return 1us + static_cast<int>(pick_index(max_duration / 1us) >> pick_index(8)) * 1us;
    }
    template <class Value>
    Value pick_value(std::initializer_list<Value> values) {
        return values.begin()[pick_index(values.size())];
    }

    /// The name of every peer begins with that of its host.
    static std::size_t get_host_index(std::string_view peer) {
        return static_cast<std::size_t>(peer[1] - '0');
    }
    static bool is_service(std::string_view peer) { return peer.ends_with("/db"); }

    [[nodiscard]] static peer_settings make_peer_settings(const monitored_host& target, const char* suffix) {
        return {target.name + suffix, target.address, target.interval};
    }

    virtual void start_monitor() {
        std::vector<peer_settings> peers;
        for (const monitored_host& target : monitored_hosts_)
            peers.insert(peers.end(), {make_peer_settings(target, ""), make_peer_settings(target, "/db")});
        monitor_ =
            &start_host({monitor_address, swarm_cluster::make_identity_table("a"), peers, port_settings_});
    }

    virtual void start_daemon(monitored_host& target) {
        identity_table identities = swarm_cluster::make_identity_table(target.name);
        identities.max_services = 1;
        identities.max_subscriptions = max_subscriptions_;
        identities.epoch = target.epoch;
        target.daemon = &start_host({target.address, identities});
        register_service(target);
    }

    virtual void inject_fault(monitored_host& target) {
        pick_index(2) == 0     ? inject_monitor_fault()
        : target.is_fault_free ? apply_benign_change(target)
                               : inject_host_fault(target);
    }

    virtual void change_interval(monitored_host& target) {
        target.interval = pick_value({20ms, 50ms, 200ms});
        for (const char* const suffix : {"", "/db"}) monitor_->set_peer(make_peer_settings(target, suffix));
    }

    /// Impairs the path from `target` in a way that must cause no suspicion.
    virtual void add_benign_impairment(const monitored_host& target) {
        net.get_path(target.address, monitor_address) = {.jitter = 2ms, .duplication = 0.5};
    }

    /// Makes the monitor's driver return `status` for every datagram, for `length`.
    virtual void fail_sends(net::tx_status status, duration length) {
        override_queues(&sim::port::send_status, status, length);
    }

    virtual void overflow_queues(duration length) {
        override_queues(&sim::port::is_overflowing, true, length);
    }

    /// Called between the checks of `run_and_check`.
    virtual void run_control_thread() {}

    virtual void check_event(const logged_event& event) const {
        const monitored_host& target = monitored_hosts_[get_host_index(event.peer)];
        ASSERT_TRUE(event.to != peer_state::left || (target.has_shut_down && event.protocol == bfd::protocol))
            << event.peer;
        ASSERT_TRUE(event.to != peer_state::dead || (target.has_crashed && is_service(event.peer)))
            << event.peer;
        ASSERT_TRUE(event.to != peer_state::suspect || !target.is_fault_free)
            << event.peer << " (" << lookup_name(shm::protocol_names, event.protocol)
            << ") was suspected for " << event.reason << " at " << to_nanoseconds(event.time);
    }

    virtual void recover_and_verify() {
        monitor_->freeze(0s);
        for (const monitored_host& target : monitored_hosts_) reset_paths(target);
        run_and_check(15s);
        std::map<shm::slot_id, peer_state> reported_states;
        for (const logged_event& event : monitor_->events) reported_states[event.slot] = event.to;
        for (std::uint32_t cursor = 0; const auto peer = find_next_peer(monitor_->get_segment(), cursor);) {
            const std::string_view name = peer->label.name.view();
            const peer_state state = monitor_->get_state(name);
            EXPECT_EQ(std::exchange(reported_states[peer->slot], peer_state::unknown), state) << name;
            EXPECT_TRUE(is_true_state(peer->label, state))
                << name << " is " << state << " for " << monitor_->read_peer(name).reason;
        }
        for (const auto& [slot, state] : reported_states)
            EXPECT_EQ(state, peer_state::unknown) << "free slot " << static_cast<std::uint32_t>(slot);
    }

    void reset_paths(const monitored_host& target) {
        net.get_path(target.address, monitor_address) = net.get_path(monitor_address, target.address) = {};
    }

    void run_and_check(duration length) {
        for (const instant end_time = net.now() + length;
             net.now() < end_time && !testing::Test::HasFailure();) {
            run_for(std::min<duration>(end_time - net.now(), 37ms));
            const shm::segment& segment = monitor_->get_segment();
            for (std::uint32_t cursor = 0; const auto peer = find_next_peer(segment, cursor);) {
                const client::reading reading = client::read_peer(segment, peer->slot, net.now());
                ASSERT_TRUE(reading.state != peer_state::alive ||
                            net.now() - reading.last_rx_time < reading.late_after)
                    << peer->label.name.view() << " is alive with an overdue heartbeat at "
                    << to_nanoseconds(net.now());
            }
            for (; checked_event_count_ < monitor_->events.size(); ++checked_event_count_)
                check_event(monitor_->events[checked_event_count_]);
            run_control_thread();
        }
    }

    std::deque<monitored_host> monitored_hosts_;
    sim::port::settings port_settings_;
    std::size_t max_subscriptions_ = 4;  ///< of each monitored host
    host* monitor_ = nullptr;

private:
    static void register_service(monitored_host& target) {
        target.daemon->local_node.get_proxy(0).get_services()->get_commands().submit(
            {0, shm::name_text::from_string("db"), native::incarnation_id{target.incarnation},
             native::message_type::heartbeat, &target.pages.back()});
        target.daemon->port.wake();
    }

    /// Whether `state` is correct for the peer `label` after the recovery.
    [[nodiscard]] bool is_true_state(const shm::peer_label& label, peer_state state) const {
        using enum peer_state;
        const std::string_view name = label.name.view();
        const monitored_host& target = monitored_hosts_[get_host_index(name)];
        if (target.daemon != nullptr)
            return state == (is_service(name) && target.pages.back().has_ended() ? dead : alive);
        return state == suspect || (state == dead && is_service(name)) ||
               (state == left && label.protocol == bfd::protocol);
    }

    /// Sets `setting` to `value` in each of the monitor's queues, for `length`.
    template <class Value>
    void override_queues(Value sim::port::* setting, Value value, duration length) {
        const Value original_value = monitor_->port.*setting;
        for (sim::port* const queue : monitor_->list_queues()) queue->*setting = value;
        run_and_check(length);
        for (sim::port* const queue : monitor_->list_queues()) queue->*setting = original_value;
    }

    void inject_monitor_fault() {
        const duration length = pick_duration(pick_index(20) == 0 ? 120s : 2s);
        switch (pick_index(6)) {
            case 0: return monitor_->freeze(length);
            case 1: return overflow_queues(length);
            case 2: return override_queues(&sim::port::is_link_up, false, length);
            case 3: return fail_sends(net::tx_status::busy, length);
            case 4: return fail_sends(net::tx_status::failed, length);
            default:
                kill_host(*monitor_);
                run_for(length);
                checked_event_count_ = 0;
                return start_monitor();
        }
    }

    void apply_benign_change(monitored_host& target) {
        switch (pick_index(3)) {
            case 0: return add_benign_impairment(target);
            case 1: return change_interval(target);
            default:
                for (int iteration = 0; iteration < 100; ++iteration, run_and_check(20ms))
                    target.pages.back().progress.add(1);
        }
    }

    void inject_host_fault(monitored_host& target) {
        if (target.daemon == nullptr) return start_daemon(target);
        sim::path& path = pick_index(2) == 0 ? net.get_path(target.address, monitor_address)
                                             : net.get_path(monitor_address, target.address);
        switch (pick_index(7)) {
            case 0:
                path = {.delay = pick_duration(3s),
                        .jitter = pick_duration(300ms),
                        .loss = 0.3,
                        .duplication = 0.3};
                return;
            case 1: path.is_cut = !path.is_cut; return;
            case 2: return target.daemon->freeze(pick_duration(3s));
            case 3:
                target.has_crashed = true;
                return target.pages.back().liveness_futex.set(FUTEX_OWNER_DIED);
            case 4:
                ++target.incarnation;
                target.pages.emplace_back();
                return register_service(target);
            case 5:
                target.has_shut_down = true;
                target.daemon->submit(command::begin_shutdown{2s});
                run_and_check(20ms);
                [[fallthrough]];
            default: kill_host(*std::exchange(target.daemon, nullptr));
        }
    }

    std::size_t checked_event_count_ = 0;
};

}  // namespace systole::test
