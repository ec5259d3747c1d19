#pragma once

#include <memory>
#include <variant>

#include "engine/protocols/native/discovery_handler.hpp"
#include "engine/protocols/native/enroller.hpp"
#include "engine/protocols/native/monitor.hpp"
#include "engine/protocols/native/sender.hpp"
#include "engine/protocols/native/service_offers.hpp"

namespace systole {

namespace native {

/// Replaces the settings that a reload may change.
struct configure_command {
    net::key_ring keys;
    duration grace;
    bool allows_enrolment;
};

/// Sets one of the monitors with which the node enrols. A `monitor` with port zero clears the entry.
struct enrol_command {
    std::uint8_t monitor_index;
    net::endpoint monitor;
    shm::name_text node_name;
};

/// Starts a new incarnation of `identity`, one of the shard's local identities.
struct restart_command {
    identity_id identity;
};

}  // namespace native

/// The native protocol on one shard: the monitor of its peers, the sender of its own heartbeats, its local
/// services and discovery. It receives what arrives at the node's listen address. The functions are those of
/// `protocol_module`.
class native_module {
public:
    static constexpr net::protocol_id protocol = native::protocol;

    struct settings {
        net::key_ring keys{net::cluster_key{}};
        identity_table identities;
        native::monitor_id monitor{};  ///< the same on all shards of a node
    };

    using peer_parameters = subscription_parameters;
    using command = std::variant<native::configure_command, native::enrol_command, native::restart_command>;

    native_module(const protocol_context& context, const settings& module_settings,
                  net::random_stream& random, instant now);
    native_module(const native_module&) = delete;
    native_module& operator=(const native_module&) = delete;

    void add_peer(const peer_change<peer_parameters>& change, instant now) noexcept {
        monitor_.add(change.peer, change.parameters, change.start_jitter, now);
    }
    void update_peer(const peer_change<peer_parameters>& change, instant now) noexcept;
    void remove_peer(peer_index peer, instant now) noexcept { monitor_.remove(peer, now); }
    void execute_command(const command& module_command, instant now) noexcept;

    std::size_t receive_burst(std::span<const net::rx_datagram> datagrams, shm::shard_counters& counters,
                              instant now) noexcept {
        if (datagrams.front().to.port != 0) return 0;
        if (native::is_stream_message(datagrams.front().payload)) [[likely]] {
            if (const std::size_t count = monitor_.receive_stream_messages(datagrams, counters, now))
                return count;
        }
        const drop_reason reason = handle_control_message(datagrams.front(), now);
        if (reason != drop_reason::none) counters.count_drop(reason);
        return 1;
    }

    void handle_timeout(const peer_table::due_peer& due_entry, instant now) noexcept {
        monitor_.handle_timeout(due_entry, now);
    }

    void transmit(instant now, bool /*has_rx_backlog*/) noexcept {
        if (services_) services_->table.step(now);
        sender_.send_messages(now);
        monitor_.send_requests(now);
        if (services_) services_->offers.step(now);
        enroller_.step(now);
        counters_->subscription_count.set(sender_.get_table().size());
    }

    bool handle_tx_completion(const net::tx_datagram& datagram, instant now) noexcept {
        if (datagram.traffic != net::traffic_class::renewal && datagram.traffic != net::traffic_class::probe)
            return datagram.status == net::tx_status::busy;
        monitor_.handle_tx_completion(datagram, now);  // the request timer repeats it, with a new time
        return false;
    }

    [[nodiscard]] instant get_next_deadline() const noexcept;

    /// A crash notice waits for the next poll.
    [[nodiscard]] static duration get_coalescing_limit() noexcept { return 1ms; }

    void begin_shutdown(duration grace) noexcept;
    bool announce_shutdown(instant now) noexcept;
    bool release_peers(instant now) noexcept;

    void check_invariants(peer_index peer) const noexcept { monitor_.check_invariants(peer); }

    /// Any thread. Null except on the first shard of a node whose identity table allows services.
    [[nodiscard]] service_table* get_services() noexcept { return services_ ? &services_->table : nullptr; }

    /// Control thread. Returns false if no enrolment or offer is waiting.
    bool pop_discovered_peer(discovered_peer& out) noexcept {
        return discovery_handler_.pop_discovered_peer(out);
    }

private:
    struct local_services {
        local_services(std::size_t capacity, native_sender& sender, tx_queue& queue)
            : table{capacity, sender}, offers{table, sender, queue} {}

        service_table table;
        service_offers offers;
    };

    identity_table add_service_lookup(identity_table identities, bool is_first_shard);
    drop_reason handle_control_message(const net::rx_datagram& datagram, instant now) noexcept;

    shm::shard_counters* counters_;
    tx_queue* tx_queue_;
    std::size_t slot_count_;
    net::key_ring keys_;
    native_monitor monitor_;
    native_sender sender_;
    enroller enroller_;
    discovery_handler discovery_handler_;
    std::unique_ptr<local_services> services_;

    duration shutdown_grace_{};
    std::uint32_t announced_identity_count_ = 0;
    peer_index released_slot_count_ = 0;
};

}  // namespace systole
