#pragma once

#include <list>
#include <ostream>

#include "client/follower.hpp"
#include "client/threshold_tracker.hpp"
#include "drivers/sim/network.hpp"
#include "engine/control/node.hpp"
#include "engine/shm/private_segment.hpp"

// Production nodes and readers on the simulated clock and network. One thread runs a whole cluster.
namespace systole {

inline std::ostream& operator<<(std::ostream& out, peer_state state) { return out << get_name(state); }
inline std::ostream& operator<<(std::ostream& out, state_reason reason) { return out << get_name(reason); }

}  // namespace systole

namespace systole::test {

namespace sim = drivers::sim;

inline net::endpoint make_address(std::uint8_t host_number) {
    return {net::ip_address::from_v4(0x0012c6U | host_number << 24), net::default_port};
}

/// How the packets of a host with several shards reach them. Only one host of a cluster may have several.
enum class steering_mode : std::uint8_t {
    by_device,     ///< each shard has a queue, which receives exactly its packets
    by_flow_hash,  ///< each shard has a queue, and the source endpoint selects one, as with RSS
    shared_queue,  ///< all shards poll one queue
};

struct host_settings {
    net::endpoint address;
    identity_table identities;
    std::vector<peer_settings> peers;
    sim::port::settings port;
    net::cluster_key key{1};
    std::size_t spare_slots = 2;
    duration clock_offset{};  ///< this host's CLOCK_MONOTONIC minus the simulated time
    std::size_t shard_count = 1;
    steering_mode steering = steering_mode::by_device;
};

struct logged_event : client::event {
    std::string peer;
    net::protocol_id protocol{};
};

/// A running node, with a reader that appends its transitions to `events`. The shards' invariants are
/// asserted after their steps.
class host {
public:
    host(sim::network& net, const host_settings& settings);

    [[nodiscard]] client::reading read_peer(std::string_view peer) const;
    [[nodiscard]] peer_state get_state(std::string_view peer) const { return read_peer(peer).state; }
    [[nodiscard]] std::size_t count_peers(peer_state expected) const;
    [[nodiscard]] std::size_t count_transitions_to(peer_state expected) const;
    [[nodiscard]] std::uint64_t get_drop_count(drop_reason reason) const {
        return get_counters().drop_counts[static_cast<std::size_t>(reason)].get();
    }
    [[nodiscard]] const shm::shard_counters& get_counters() const { return get_segment().shards[0].counters; }
    [[nodiscard]] const shm::segment& get_segment() const { return segment_.get_segment(); }
    [[nodiscard]] instant get_local_time() const { return net_->now() + clock_offset_; }

    /// These suspend poll threads for `length`, replacing any earlier freeze. The reader keeps running.
    void freeze(duration length) {
        for (shard_thread& thread : threads_) thread.frozen_until = net_->now() + length;
    }
    void freeze_shard(std::size_t shard_index, duration length) {
        threads_[shard_index].frozen_until = net_->now() + length;
    }

    /// Returns `port` and the host's other queues.
    std::vector<sim::port*> list_queues();

    /// Submits `command` to every shard. Throws std::logic_error if a command queue is full.
    void submit(const shard_command& command);

    /// These return whether the change is complete. The shard processes it in its next step.
    bool apply_plan(change_plan plan);
    bool set_peer(peer_settings peer) {
        return apply_plan(local_node.get_registry().plan_peer(std::move(peer)));
    }
    bool remove_peer(std::string_view peer) {
        return apply_plan(local_node.get_registry().plan_removal(peer));
    }

    [[nodiscard]] peer_settings get_settings(std::string_view peer) const;

private:
    friend class cluster;

    struct shard_thread {
        instant frozen_until;
        instant wake_time;  // with one shard, `port` has the wake time
        std::size_t step_count = 0;
    };

    [[nodiscard]] instant get_next_step_time() const;
    void open_queues(const host_settings& settings);
    void step();
    void poll_events();

    sim::network* net_;
    duration clock_offset_;
    std::vector<shard_thread> threads_;
    std::list<sim::port> other_queues_;
    drivers::driver_list shard_drivers_;  // empty with one shard
    shm::private_segment segment_;
    client::follower follower_;

public:
    sim::port port;
    node local_node;
    std::vector<logged_event> events;
    std::optional<client::threshold_tracker> thresholds;
    std::vector<logged_event> crossings;
};

class cluster {
public:
    explicit cluster(std::uint64_t seed = 1) : net{seed} {}

    host& start_host(const host_settings& settings) { return hosts_.emplace_back(net, settings); }
    void kill_host(const host& target) {
        hosts_.remove_if([&](const host& simulated_host) { return &simulated_host == &target; });
    }

    void run_for(duration length);

    /// Runs until `predicate` is true. Returns the elapsed time, or duration::max() after `max_duration`.
    duration run_until(const std::function<bool()>& predicate, duration max_duration);

    sim::network net;

private:
    std::list<host> hosts_;
};

}  // namespace systole::test
