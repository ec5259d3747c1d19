#pragma once

#include <concepts>

#include "engine/net/keys.hpp"
#include "engine/shard/peer_table.hpp"
#include "engine/shard/tx_queue.hpp"

namespace systole {

/// The parts of a shard that its protocol modules use. They outlive the modules.
struct protocol_context {
    const shm::segment& segment;
    std::uint8_t shard_index;
    peer_table& table;
    const observation_clock& clock;
    tx_queue& tx;
};

/// What the control thread tells a module about a peer that is added or updated.
template <class Parameters>
struct peer_change {
    peer_index peer;
    Parameters parameters;
    duration start_jitter;                          ///< the first packet is sent at a random time within this
    std::optional<net::endpoint> previous_address;  ///< set if an update changed the address in the label
};

/// The poll thread's half of a protocol. Each shard has one instance of every module.
///
/// The constructor runs on the control thread and may allocate and throw. All else runs on the poll thread,
/// does bounded work, and must not allocate, lock, log or block. A module sends by adding datagrams with its
/// `protocol` to the TX queue, and publishes verdicts through the peer table.
template <class Module>
concept protocol_module =
    std::constructible_from<Module, const protocol_context&, const typename Module::settings&,
                            net::random_stream&, instant> &&
    requires(Module& instance, const Module& const_instance,
             const peer_change<typename Module::peer_parameters>& change,
             const typename Module::command& command, peer_index peer, const peer_table::due_peer& due_entry,
             std::span<const net::rx_datagram> datagrams, const net::tx_datagram& datagram,
             shm::shard_counters& counters, duration grace, bool has_rx_backlog, instant now) {
        { Module::protocol } -> std::convertible_to<net::protocol_id>;

        // The peer is in the table during these calls, and each of the four may queue one datagram.
        { instance.add_peer(change, now) } noexcept;
        { instance.update_peer(change, now) } noexcept;
        { instance.remove_peer(peer, now) } noexcept;
        { instance.execute_command(command, now) } noexcept;

        // Processes the module's datagrams at the front of `datagrams`, and adds each to `counters`. Returns
        // their number, which is zero if the first is for another protocol.
        { instance.receive_burst(datagrams, counters, now) } noexcept -> std::same_as<std::size_t>;

        // The deadline that the module set in the peer table has passed.
        { instance.handle_timeout(due_entry, now) } noexcept;

        // Runs the timers that are due and queues their datagrams. It is called in every step.
        { instance.transmit(now, has_rx_backlog) } noexcept;

        // The driver has set `datagram.status`. Returns true to pass the datagram to the driver again.
        { instance.handle_tx_completion(datagram, now) } noexcept -> std::same_as<bool>;

        // When `transmit` next has work, or instant::max().
        { const_instance.get_next_deadline() } noexcept -> std::same_as<instant>;

        // How long a sleeping shard may leave packets unread at a high packet rate. The longest applies.
        { const_instance.get_coalescing_limit() } noexcept -> std::same_as<duration>;

        // After `begin_shutdown`, each step calls `announce_shutdown`, which tells other nodes. Once that
        // returns true for all
        // modules, the step also calls `release_peers`, which ends what would otherwise expire. Each returns
        // true when done.
        { instance.begin_shutdown(grace) } noexcept;
        { instance.announce_shutdown(now) } noexcept -> std::same_as<bool>;
        { instance.release_peers(now) } noexcept -> std::same_as<bool>;

        // Asserts the module's invariants for one of its peers.
        { const_instance.check_invariants(peer) } noexcept;
    };

}  // namespace systole
