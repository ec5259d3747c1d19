#pragma once

#include "engine/protocols/bfd/path_index.hpp"
#include "engine/shard/protocol_module.hpp"

namespace systole {

/// What can be done to a running session, other than updating its settings.
enum class bfd_action : std::uint8_t {
    disable,  ///< enter AdminDown
    enable,   ///< leave AdminDown
    restart,  ///< discard the session's state without telling the remote system, as a reboot would
};

/// Runs the BFD sessions of one shard and derives their peers' verdicts. The public functions are those of
/// `protocol_module`.
///
/// The wire and the verdict use different clocks. A session follows RFC 5880 in real time, so it goes Down
/// also when the fault is this host's. The verdict is then `unknown`, and becomes `suspect` only if the
/// session is not Up again within a slow-rate Detection Time of observed time.
///
/// A peer may be in any slot. Sessions have ids of their own, which keeps their memory dense.
class bfd_monitor {
public:
    static constexpr net::protocol_id protocol = bfd::protocol;

    struct settings {};

    struct peer_parameters {
        bfd_path path;
        bfd_session::settings session;
    };

    struct command {
        peer_index peer;  ///< a BFD peer
        bfd_action action;
    };

    bfd_monitor(const protocol_context& context, const settings& module_settings, net::random_stream& random,
                instant now);

    void add_peer(const peer_change<peer_parameters>& change, instant now) noexcept;

    /// Changes the timers and the keys. The path and the authentication type must be the same.
    void update_peer(const peer_change<peer_parameters>& change, instant now) noexcept;

    /// Sends AdminDown once, and frees the session.
    void remove_peer(peer_index peer, instant now) noexcept;

    void execute_command(const command& module_command, instant now) noexcept;
    std::size_t receive_burst(std::span<const net::rx_datagram> datagrams, shm::shard_counters& counters,
                              instant now) noexcept;
    void handle_timeout(const peer_table::due_peer& due_entry, instant now) noexcept;

    /// Sending costs several times as much as receiving. Every other step with an RX backlog sends nothing,
    /// so that a shard at its limit sends slightly late instead of overflowing its RX queue.
    void transmit(instant now, bool has_rx_backlog) noexcept {
        has_yielded_to_rx_ = has_rx_backlog && !has_yielded_to_rx_;
        if (!has_yielded_to_rx_ && timers_.get_earliest() <= now) process_timers(now);
    }

    bool handle_tx_completion(const net::tx_datagram& datagram, instant now) noexcept {
        if (datagram.status == net::tx_status::sent && datagram.traffic == net::traffic_class::stream)
            [[likely]]
            return false;
        return handle_tx_completion_slow_path(datagram, now);
    }

    [[nodiscard]] instant get_next_deadline() const noexcept { return timers_.get_earliest(); }

    /// BFD has no urgent message, and on a shard with sessions most packets are theirs.
    [[nodiscard]] duration get_coalescing_limit() const noexcept {
        return session_count_ > 0 ? duration::max() : 0ns;
    }

    /// BFD cannot announce a grace.
    static void begin_shutdown(duration /*grace*/) noexcept {}

    /// Takes more sessions to AdminDown. Returns true once every remote system that was Up has responded, or
    /// has had its Detection Time to do so.
    bool announce_shutdown(instant now) noexcept;
    static bool release_peers(instant /*now*/) noexcept { return true; }

    void check_invariants(peer_index peer) const noexcept;

private:
    using session_id = std::uint32_t;
    using timer = deadline_index<instant>::entry;

    struct alignas(64) session_entry {
        bfd_session session;
        duration max_rx_gap{};
        instant suppress_until;  // a Down before this time may be this host's fault
        bfd_path path;
        std::uint32_t flap_count = 0;
        bfd::diagnostic last_down_diagnostic = bfd::diagnostic::none;
        std::uint8_t sent_probe_count = 0;

        [[nodiscard]] bool is_in_use() const noexcept { return session.get_local().discriminator != 0; }
    };

    [[nodiscard]] static bool is_bfd_packet(const net::rx_datagram& datagram) noexcept {
        return bfd::is_control_port(datagram.to.port) && datagram.error == net::drop_reason::none;
    }
    [[nodiscard]] session_id get_session_id(std::uint32_t discriminator) const noexcept {
        return (discriminator >> bfd::shard_bits ^ id_salt_) & id_mask_;
    }
    [[nodiscard]] bool is_in_range(session_id id) const noexcept { return id < high_water_mark_; }

    session_id allocate_id() noexcept;
    void process_timers(instant now) noexcept;

    /// Returns an id that is out of range if `packet` belongs to no session.
    [[nodiscard]] session_id find_session(const bfd::control_packet& packet,
                                          const net::rx_datagram& datagram) const noexcept;

    void prefetch_session(session_id id) const noexcept;
    net::drop_reason handle_packet(const net::rx_datagram& datagram, instant now) noexcept;
    void open_session(session_id id, const bfd_session::settings& session_settings,
                      instant first_tx_time) noexcept;
    void handle_session_change(session_id id, const bfd::control_packet& packet,
                               const net::rx_datagram& datagram, instant now) noexcept;
    void record_heartbeat(session_id id, const net::rx_datagram& datagram,
                          std::optional<std::uint64_t> incarnation, instant now) noexcept;
    std::span<timer> pop_oldest_timers(std::span<timer> buffer, instant now) noexcept;
    void expire_session(session_id id, instant now) noexcept;
    void handle_session_down(session_id id, state_reason reason, bool is_local_fault, instant now) noexcept;
    [[nodiscard]] bool is_local_fault_possible(session_id id, instant now) noexcept;
    void transmit_packet(session_id id, instant now) noexcept;
    bool handle_tx_completion_slow_path(const net::tx_datagram& datagram, instant now) noexcept;
    void schedule_timer(session_id id) noexcept;
    void publish_status(session_id id) noexcept;

    std::span<shm::bfd_detail> details_;
    peer_table* table_;
    const observation_clock* clock_;
    tx_queue* tx_queue_;
    net::random_stream random_;
    shm::segment_geometry geometry_;
    std::uint8_t shard_index_;
    std::uint32_t id_mask_;
    std::uint32_t id_salt_;           // makes the id bits of a discriminator unpredictable too
    session_id high_water_mark_ = 0;  // ids from here up have never been used
    os::page_array<session_entry> sessions_;
    os::page_array<peer_index>
        peers_;  // by id; separate from `sessions_`, so that both can be prefetched at once
    os::page_array<session_id> ids_;       // by peer
    os::page_array<session_id> free_ids_;  // a FIFO ring
    std::uint64_t freed_id_count_ = 0;
    std::uint64_t reused_id_count_ = 0;
    std::size_t session_count_ = 0;
    bool is_batched_ = false;
    bfd_path_index path_index_;
    deadline_index<instant> timers_;  // for each session, no later than its next transmission and its expiry
    std::array<timer, net::max_burst_size> due_timers_;

    bool has_yielded_to_rx_ = false;

    session_id next_session_to_disable_ = 0;
    session_id next_session_to_confirm_ = 0;
};

}  // namespace systole
