#pragma once

#include "engine/protocols/native/session.hpp"
#include "engine/shard/protocol_module.hpp"

namespace systole {

using net::drop_reason;

/// Runs the native sessions of one shard. Poll thread only; no function fails or allocates.
///
/// The monitor subscribes to each peer with a request, receives a grant, and then accepts the stream
/// messages that the grant announced. It turns messages, deadlines and TX completions into the events of
/// session_state.hpp, and `apply_event` publishes the verdict of the resulting state.
///
/// Each session has two timers. Its deadline, in the peer table, runs on the observation clock and leads to
/// `late` and `suspect`. Its request timer runs in real time, because a blind monitor must still renew its
/// subscriptions. The request timer is always set, except while a request waits for its TX completion.
///
/// Only requests that the driver has sent count as unanswered, so a peer is never suspected for a request
/// that this host failed to send.
class native_monitor {
public:
    /// `keys` and the objects of `context` must outlive the monitor. `id` is the same on all shards of a
    /// node.
    native_monitor(const protocol_context& context, const net::key_ring& keys, native::monitor_id id,
                   net::random_stream random);

    /// Starts a session for `peer`, which is in the table. The first request is sent within `start_jitter`.
    void add(peer_index peer, const subscription_parameters& parameters, duration start_jitter,
             instant now) noexcept;

    /// Ends the subscription at `previous_address` and ignores its messages. Needs one free TX entry.
    void handle_address_change(peer_index peer, const net::endpoint& previous_address, instant now) noexcept;

    /// Requests `parameters` from the address in the peer's label, within `start_jitter`.
    void update_parameters(peer_index peer, const subscription_parameters& parameters, duration start_jitter,
                           instant now) noexcept;

    /// Call it when the key ring changes: from then on a stream may switch keys without a grant arriving.
    void enable_key_fallback() noexcept { has_multiple_keys_ = true; }

    /// Returns the peer's label if `request_id` is a recent request of this monitor for all its services.
    [[nodiscard]] std::optional<shm::peer_label> find_service_subscription(
        const native::request_id& request_id, instant now) const noexcept;

    /// Ends the subscription and the session. Does nothing for a slot without one. Needs one free TX entry.
    void remove(peer_index peer, instant now) noexcept;

    /// Returns the slot in the token of `message`, or nothing if it is out of range.
    [[nodiscard]] std::optional<peer_index> find_target_peer(net::bytes message) const noexcept {
        const peer_index peer = native::read_token(message).get_slot();
        return peer < streams_.size() ? std::optional{peer} : std::nullopt;
    }

    /// Processes the stream messages at the front of `datagrams`, up to the first other message, and returns
    /// their number. Each is added to `counters` as accepted or dropped.
    std::size_t receive_stream_messages(std::span<const net::rx_datagram> datagrams,
                                        shm::shard_counters& counters, instant now) noexcept;

    /// Processes a challenge or a grant for `peer`. Returns why it was dropped, or `none`.
    drop_reason handle_response(peer_index peer, const net::rx_datagram& datagram, instant now) noexcept;

    /// Processes a deadline that `peer_table::pop_due` returned.
    void handle_timeout(const peer_table::due_peer& due_entry, instant now) noexcept;

    /// Queues the requests that are due, as far as the TX queue has free entries.
    void send_requests(instant now) noexcept {
        if (request_timers_.get_earliest() <= now) send_due_requests(now);
    }
    [[nodiscard]] instant get_next_request_time() const noexcept { return request_timers_.get_earliest(); }

    /// Processes the TX status of `request`, and sets the peer's request timer.
    void handle_tx_completion(const net::tx_datagram& request, instant now) noexcept;

    /// Asserts that the published verdict of `peer` is that of its state, and that a timer will act on it.
    /// No request may be waiting for its TX completion.
    void check_invariants(peer_index peer) const noexcept;

private:
    /// The only function that changes a session's state. Returns false if the state ignores `event`.
    bool apply_event(peer_index peer, native::session_event event, instant now) noexcept;

    /// The peer table has published the verdict of a heartbeat sample; this brings the state into line.
    void apply_heartbeat_event(peer_index peer, instant now) noexcept;

    [[nodiscard]] native::session_state get_state(peer_index peer) const noexcept {
        return streams_[peer].state;
    }

    drop_reason accept_heartbeat(peer_index peer, const native::stream_message& message, instant arrival_time,
                                 instant now) noexcept;
    drop_reason handle_stream_message_slow_path(peer_index peer, net::bytes payload, instant arrival_time,
                                                instant now) noexcept;
    drop_reason handle_stream_message(peer_index peer, const net::rx_datagram& datagram,
                                      instant now) noexcept;
    drop_reason handle_notice(peer_index peer, const native::stream_message& notice, instant arrival_time,
                              instant now) noexcept;
    void handle_grant(peer_index peer, const native::response& grant, const net::key_set& keys,
                      instant arrival_time, instant now) noexcept;
    void apply_notice(peer_index peer, native::message_type notice, duration grace, instant now) noexcept;
    bool is_delayed(peer_index peer, duration lag, instant now) noexcept;
    bool try_other_keys(peer_index peer, net::bytes message) noexcept;
    native::stream_key derive_key(peer_index peer, const net::key_set& keys) noexcept;

    /// Requests a grant by `probe_time`, which will count as a heartbeat.
    void schedule_probe(peer_index peer, instant probe_time) noexcept;

    [[nodiscard]] instant get_suppression_deadline(peer_index peer) const noexcept;
    [[nodiscard]] instant get_next_request_deadline(peer_index peer) const noexcept;
    void send_due_requests(instant now) noexcept;
    void send_request(peer_index peer, instant now) noexcept;
    void handle_overdue(peer_index peer, instant now) noexcept;
    void handle_timeout_extension(peer_index peer, instant now) noexcept;
    void update_reachability(peer_index peer, net::tx_status status, instant now) noexcept;
    void open_stream(peer_index peer) noexcept;
    void end_stream(peer_index peer, const std::optional<net::endpoint>& previous_address,
                    instant now) noexcept;

    peer_table* table_;
    const observation_clock* clock_;
    tx_queue* tx_queue_;
    const net::key_ring* keys_;
    native::stream_ciphers ciphers_;
    bool has_multiple_keys_;
    std::uint8_t shard_index_;
    net::random_stream random_;
    native::monitor_id id_;
    std::size_t peer_count_ = 0;
    os::page_array<native_stream> streams_;
    os::page_array<native_handshake> handshakes_;
    deadline_index<instant> request_timers_;
};

/// The time over which the first requests to `peer_count` peers are spread, so that no RX queue overflows.
constexpr duration compute_start_jitter(std::size_t peer_count) noexcept {
    return static_cast<std::int64_t>(peer_count) * 4us;
}

}  // namespace systole
