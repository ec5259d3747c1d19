#include "tests/support/cluster.hpp"

#include "drivers/steering/software_steering.hpp"
#include "engine/shm/name_index.hpp"
#include "tools/systoled/poll_step.hpp"

namespace systole::test {
namespace {

/// A shard with fewer slots has its invariants checked after every step, and a larger one proportionally less
/// often.
constexpr std::size_t checked_slots_per_step = 64;

/// A shard that waits for a frozen shard's queue is always due, so its steps need a minimum interval.
constexpr duration min_sharded_step_interval = 500us;

/// Lets software steering, which owns its queues, use a port that the host owns.
class borrowed_queue final : public drivers::driver {
public:
    explicit borrowed_queue(sim::port& port) : port_{&port} {}

    [[nodiscard]] drivers::driver_traits get_traits() const noexcept override { return port_->get_traits(); }
    net::rx_burst receive(instant now) noexcept override { return port_->receive(now); }
    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override {
        port_->send(datagrams, now);
    }
    net::link_health poll_health(instant now) noexcept override { return port_->poll_health(now); }
    void wait(instant /*deadline*/) noexcept override {}

private:
    sim::port* port_;
};

net::random_stream make_random_stream(sim::network& net) {
    return net::random_stream{
        std::bit_cast<net::mac_key>(std::array{net.get_random()(), net.get_random()()})};
}

}  // namespace

host::host(sim::network& net, const host_settings& settings)
    : net_{&net},
      clock_offset_{settings.clock_offset},
      threads_(settings.shard_count),
      segment_{node::compute_geometry(settings.peers, settings.spare_slots, settings.shard_count)},
      follower_{get_segment(), client::follower::start_mode::from_now, get_local_time()},
      port{net, settings.address, settings.port},
      local_node{get_segment(),
                 {net::key_ring{settings.key}, settings.identities, settings.port.queue_depth},
                 settings.peers,
                 make_random_stream(net),
                 get_local_time()} {
    if (settings.shard_count > 1) open_queues(settings);
    for (sim::port* const queue : list_queues()) queue->timestamp_error = clock_offset_;
    for (const peer_settings& peer : settings.peers) {
        if (const auto listener = get_listener(peer)) port.open_listeners(std::array{*listener});
    }
}

void host::open_queues(const host_settings& settings) {
    const bool is_shared = settings.steering == steering_mode::shared_queue;
    while (!is_shared && other_queues_.size() + 1 < settings.shard_count)
        other_queues_.emplace_back(*net_, settings.address, settings.port);
    drivers::queue_set queues;
    for (sim::port* const queue : list_queues())
        (is_shared ? queues.shared_queues : queues.steered_queues)
            .push_back(std::make_unique<borrowed_queue>(*queue));
    shard_drivers_ = make_shard_drivers(std::move(queues), settings.shard_count, protocol_transports);
    net_->steering_function = [](const sim::packet& packet) {
        return std::size_t{packet.from.address.octets.back()} + packet.from.port;
    };
    if (settings.steering != steering_mode::by_device) return;
    net_->steering_function = [address = settings.address,
                               shard_count = get_segment().geometry.shard_count](const sim::packet& packet) {
        const net::rx_datagram datagram{.payload = packet.payload,
                                        .from = packet.from,
                                        .to = packet.to == address ? net::endpoint{} : packet.to};
        return net::transport_table{protocol_transports}.get_owner_shard(datagram, 0, shard_count);
    };
}

std::vector<sim::port*> host::list_queues() {
    std::vector queues{&port};
    for (sim::port& queue : other_queues_) queues.push_back(&queue);
    return queues;
}

client::reading host::read_peer(std::string_view peer) const {
    return client::read_peer(get_segment(), find_peer(get_segment(), peer).value().slot, get_local_time());
}

std::size_t host::count_peers(peer_state expected) const {
    std::size_t peer_count = 0;
    for (std::uint32_t cursor = 0; const auto peer = find_next_peer(get_segment(), cursor);) {
        peer_count += client::read_peer(get_segment(), peer->slot, get_local_time()).state == expected;
    }
    return peer_count;
}

std::size_t host::count_transitions_to(peer_state expected) const {
    return static_cast<std::size_t>(std::ranges::count_if(
        events, [&](const auto& event) { return !event.is_lapped && event.to == expected; }));
}

void host::submit(const shard_command& command) {
    for (std::size_t shard_index = 0; shard_index < threads_.size(); ++shard_index) {
        if (!local_node.get_proxy(shard_index).submit(command))
            throw std::logic_error{"the command queue of shard " + std::to_string(shard_index) + " is full"};
    }
    port.wake();
}

bool host::apply_plan(change_plan plan) {
    port.open_listeners(plan.listeners);
    return local_node.get_registry().apply(std::move(plan), get_local_time());
}

peer_settings host::get_settings(std::string_view peer) const {
    const peer_store& store = local_node.get_registry().get_store();
    return store.get_settings(store.find(peer).value());
}

instant host::get_next_step_time() const {
    if (shard_drivers_.empty()) return std::max(port.get_wake_time(), threads_.front().frozen_until);
    instant step_time = instant::max();
    for (const shard_thread& thread : threads_)
        step_time = std::min(step_time, std::max(thread.wake_time, thread.frozen_until));
    return step_time;
}

// Several shards would busy-poll. To approximate that, all of them step whenever one is due.
void host::step() {
    const std::size_t check_period = 1 + get_segment().geometry.slots_per_shard / checked_slots_per_step;
    for (std::size_t shard_index = 0; shard_index < threads_.size(); ++shard_index) {
        shard_thread& thread = threads_[shard_index];
        if (net_->now() < thread.frozen_until) continue;
        shard& owner_shard = local_node.get_shard(shard_index);
        drivers::driver& io_driver = shard_drivers_.empty() ? port : *shard_drivers_[shard_index];
        const bool has_backlog = run_poll_step(owner_shard, io_driver, get_local_time());
        if (++thread.step_count % check_period == 0) owner_shard.check_invariants();
        const instant wake_time =
            has_backlog
                ? net_->now()
                : owner_shard.plan_sleep(get_local_time(), shard_drivers_.empty()).wake_time - clock_offset_;
        io_driver.wait(wake_time);
        thread.wake_time = std::max(wake_time, net_->now() + min_sharded_step_interval);
    }
}

void host::poll_events() {
    for (logged_event event;
         follower_.poll_published(event) || follower_.poll_derived(get_local_time(), event);
         events.push_back(event)) {
        const shm::peer_label label = *read_label(get_segment(), event.slot);
        event.peer = label.name.view();
        event.protocol = label.protocol;
        if (thresholds) thresholds->handle_transition(event, get_local_time());
    }
    for (logged_event event; thresholds && thresholds->poll(event, get_local_time());
         crossings.push_back(event))
        event.peer = read_label(get_segment(), event.slot)->name.view();
}

void cluster::run_for(duration length) {
    run_until([] { return false; }, length);
}

duration cluster::run_until(const std::function<bool()>& predicate, duration max_duration) {
    constexpr duration step_length = 1us;
    const instant start_time = net.now();
    while (!predicate()) {
        if (net.now() >= start_time + max_duration) return duration::max();
        instant next_time = std::min(start_time + max_duration, net.get_next_delivery_time());
        for (const host& simulated_host : hosts_)
            next_time =
                std::min({next_time, simulated_host.get_next_step_time(),
                          simulated_host.follower_.get_next_poll_time() - simulated_host.clock_offset_});
        net.advance_to(std::max(next_time, net.now() + step_length));
        for (host& simulated_host : hosts_) {
            if (simulated_host.get_next_step_time() <= net.now()) simulated_host.step();
            simulated_host.poll_events();
        }
    }
    return net.now() - start_time;
}

}  // namespace systole::test
