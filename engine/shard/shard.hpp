#pragma once

#include <tuple>
#include <variant>

#include "engine/shard/arrival_rate.hpp"
#include "engine/shard/command_queue.hpp"
#include "engine/shard/commands.hpp"

namespace systole {

/// The part of a node that one poll thread runs: a range of peer slots, and one instance of each protocol.
///
/// A shard does no I/O and reads no clock. Its caller passes it a burst of datagrams and the time, then hands
/// the pending datagrams to a driver and reports back. So the daemon, the simulation and the benchmarks all
/// run the same code. One `step`:
///
///   1. advances the observation clock, and passes the burst to the protocol modules;
///   2. passes each deadline that has expired in observed time to the peer's module;
///   3. executes commands from the control thread;
///   4. lets each module queue the datagrams that are due.
///
/// The shard is the only writer of its peers' records. A step allocates nothing, takes no lock and does
/// bounded work: whatever exceeds a limit waits for the next step.
///
/// The constructor and `get_commands` are for the control thread, which reaches the shard through a
/// `shard_proxy`. All other functions are for the poll thread, and none of them fails.
///
/// The member functions are defined in shard_impl.hpp, which one source file includes.
template <protocol_module... Modules>
class basic_shard {
public:
    using module_settings = std::tuple<typename Modules::settings...>;
    using any_command = std::variant<command::set_min_interval, command::remove_peer, command::begin_shutdown,
                                     command::add_peer<Modules>..., command::update_peer<Modules>...,
                                     typename Modules::command...>;
    using command_channel = command_queue<any_command, 1024>;

    struct sleep_plan {
        instant wake_time;
        bool is_coalescing;  ///< the packet rate is high, so an arriving packet should not end the sleep
    };

    /// `segment` must outlive the shard. `queue_depth` is the most datagrams that can wait in its driver.
    /// Throws std::system_error if the tables cannot be mapped.
    basic_shard(const shm::segment& segment, std::uint8_t shard_index, std::size_t queue_depth,
                const module_settings& settings, net::random_stream random, instant now);
    basic_shard(const basic_shard&) = delete;
    basic_shard& operator=(const basic_shard&) = delete;

    command_channel& get_commands() noexcept { return commands_; }

    /// Call it before a first step that comes long after construction, so that the gap is not a stall.
    void start(instant now) noexcept { clock_.start(now); }

    /// Whether the burst of the step at `now` should carry the driver's link health.
    [[nodiscard]] bool should_query_health(instant now) const noexcept {
        return clock_.should_query_health(now);
    }

    /// Runs one step. `now` must have been read before `burst` was received.
    void step(instant now, const net::rx_burst& burst) noexcept;

    /// Executes some of the waiting commands. Every step does so.
    void process_commands(instant now) noexcept;

    /// The datagrams to send. Once the driver has set the status of each, call `handle_tx_completions`.
    std::span<net::tx_datagram> get_pending_datagrams() noexcept { return tx_queue_.get_pending(); }
    void handle_tx_completions(instant now) noexcept;

    /// Returns when the next step is needed if no packet arrives. Sleeping until then is not a stall.
    /// `wakes_on_arrival` is whether the driver's wait returns when a packet arrives.
    sleep_plan plan_sleep(instant now, bool wakes_on_arrival) noexcept;

    /// Whether a `begin_shutdown` command has been carried through, and its last datagram sent.
    [[nodiscard]] bool is_shutdown_complete() const noexcept {
        return are_modules_shut_down_ && tx_queue_.empty();
    }

    /// Asserts the invariants of every peer. Its cost grows with the capacity, so only tests call it, after
    /// `handle_tx_completions`.
    void check_invariants() noexcept;

    template <class Module>
    Module& get_module() noexcept {
        return static_cast<module_holder<Module>&>(modules_).instance;
    }

    [[nodiscard]] shm::shard_block& get_block() const noexcept { return *block_; }

private:
    template <class Module>
    struct module_holder {
        Module instance;
    };

    // Unlike the elements of a tuple, base classes are constructed in order, so a seed gives one result.
    struct module_set : module_holder<Modules>... {
        module_set(const protocol_context& context, const module_settings& settings,
                   net::random_stream& random, instant now)
            : module_holder<Modules>{
                  Modules(context, std::get<typename Modules::settings>(settings), random, now)}... {}
    };

    /// Calls `function` with the module of `protocol`.
    void visit_module(net::protocol_id protocol, const auto& function) noexcept;

    void receive_burst(std::span<const net::rx_datagram> datagrams, instant now) noexcept;
    [[nodiscard]] duration get_max_poll_interval() noexcept;

    template <class Module>
    void execute_command(const command::add_peer<Module>& command, instant now) noexcept;
    template <class Module>
    void execute_command(const command::update_peer<Module>& command, instant now) noexcept;
    template <class ModuleCommand>
    void execute_command(const ModuleCommand& command, instant now) noexcept;
    void execute_command(const command::remove_peer& command, instant now) noexcept;
    void execute_command(const command::set_min_interval& command, instant now) noexcept;
    void execute_command(const command::begin_shutdown& command, instant now) noexcept;
    void continue_shutdown(instant now) noexcept;

    shm::shard_block* block_;
    std::size_t queue_depth_;
    arrival_rate arrival_rate_;
    observation_clock clock_;
    tx_queue tx_queue_;
    peer_table table_;
    module_set modules_;
    bool is_shutting_down_ = false;
    bool are_modules_shut_down_ = false;
    command_channel commands_;
};

}  // namespace systole
