#pragma once

#include <functional>

#include "engine/protocols/native/subscription_table.hpp"
#include "engine/shard/deadline_index.hpp"
#include "engine/shard/tx_queue.hpp"
#include "engine/shm/relaxed.hpp"

namespace systole {

/// The identities for which a shard sends heartbeats, and the capacities of its sender.
struct identity_table {
    std::size_t identity_count = 1;
    std::size_t max_subscriptions = 65'536;

    /// Resolves the name in a request, or returns nullopt. Called on the poll thread.
    std::function<std::optional<identity_id>(std::string_view name)> find;

    /// The maximum number of services of identity 0.
    std::size_t max_services = 0;

    /// The zero of the sender's clock. Set it to continue the clock of an earlier daemon.
    std::optional<instant> epoch;

    /// Returns a table whose only identity is the node `name`.
    static identity_table from_node_name(std::string name) {  // control thread
        return {.find = [name = std::move(name)](std::string_view requested_name) {
            return requested_name == name ? std::optional{identity_id{0}} : std::nullopt;
        }};
    }
};

/// The monitored side of the native protocol: it accepts subscriptions and sends their heartbeats.
///
/// An identity is something that can be monitored: the node, a service or a generated peer. It has an
/// incarnation and a status. A subscription is one monitor's stream of messages about one identity.
///
/// A request without a valid cookie gets a challenge and creates no state. A request with one creates or
/// renews a subscription and gets a grant. A subscription is erased `subscription_lifetime` after its last
/// request. Until then an ended stream keeps its entry, with an interval of 0, to reject replayed requests.
///
/// `schedule_` holds each stream's next TX time and `expiry_` its expiry, both in real time. A step sends at
/// most one burst, and only into the TX queue's low-priority capacity, so responses are never starved. The
/// burst's MACs are computed together. Periods missed in a stall only advance the sequence number.
///
/// When an identity's status changes, its streams send the new type at once, repeat it at short intervals,
/// and then send it on the normal schedule in place of heartbeats. After `succeeded`, they end instead.
///
/// Poll thread only. It does no I/O, and only the constructor allocates.
class native_sender {
public:
    /// `queue` and `keys` must outlive the sender. Throws std::system_error if its tables cannot be mapped.
    native_sender(identity_table identity_settings, tx_queue& queue, const net::key_ring& keys,
                  net::random_stream random, instant now);

    /// Handles a `request` message and queues the challenge or grant. Returns why it was rejected, or `none`.
    net::drop_reason handle_request(const net::rx_datagram& datagram, instant now) noexcept;

    /// Erases expired subscriptions and queues the messages due at `now`, as far as the TX queue allows.
    void send_messages(instant now) noexcept {
        if (get_next_tx_time() <= now) send_due_messages(now);
    }

    /// Returns a lower bound on the time at which send_messages() next has work.
    [[nodiscard]] instant get_next_tx_time() const noexcept {
        return std::min(schedule_.get_earliest(), expiry_.get_earliest());
    }

    /// Sends `status` to the monitors of `identity` at once, repeats it against loss, and then keeps sending
    /// it in place of heartbeats.
    void announce_status(identity_id identity, native::message_type status, instant now) noexcept;

    /// Announces a restart of at most `grace`, or a goodbye if that is 0. It does nothing unless the status
    /// of `identity` is `heartbeat`.
    void announce_shutdown(identity_id identity, duration grace, instant now) noexcept;

    /// Sets the duration that later `grace` messages announce.
    void set_grace(duration grace) noexcept { grace_ = std::chrono::ceil<native::microseconds>(grace); }

    /// Paces `identity` by `work_counter`, which must stay valid until replaced. Null disables pacing.
    void set_work_counter(identity_id identity, const shm::counter* work_counter) noexcept {
        get_identity_state(identity).work_counter = work_counter;
    }

    /// Whether any stream is still repeating a notice.
    [[nodiscard]] bool is_announcing() const noexcept { return repeating_stream_count_ > 0; }

    /// Gives `identity` a random new incarnation and ends its streams, without notifying its monitors.
    void restart_identity(identity_id identity) noexcept;

    /// Gives `identity` a new `incarnation` and sends `succeeded`, so that its monitors subscribe again.
    void replace_incarnation(identity_id identity, native::incarnation_id incarnation, instant now) noexcept;

    [[nodiscard]] std::size_t get_identity_count() const noexcept { return identities_.size(); }
    [[nodiscard]] const subscription_table& get_table() const noexcept { return table_; }
    [[nodiscard]] const net::key_ring& get_keys() const noexcept { return *keys_; }
    [[nodiscard]] std::uint64_t get_service_request_count() const noexcept { return service_request_count_; }

private:
    struct identity_state {
        native::incarnation_id incarnation;
        native::message_type status;
        const shm::counter* work_counter;
    };

    [[nodiscard]] identity_state& get_identity_state(identity_id identity) const noexcept {
        return identities_[static_cast<std::size_t>(identity)];
    }
    [[nodiscard]] native::microseconds get_announced_interval(const subscription& stream) const noexcept {
        return stream.status == native::message_type::grace ? grace_ : stream.get_interval();
    }
    void ramp_interval(subscription_index index) noexcept;
    void apply_subscription(subscription_index index, const native::request& request,
                            const net::key_set& keys, instant now) noexcept;
    void end_stream(subscription_index index) noexcept;
    void send_due_messages(instant now) noexcept;
    void set_repeat_count(subscription& stream, std::uint8_t repeat_count) noexcept;
    [[nodiscard]] instant compute_next_tx_time(subscription_index index, instant now) const noexcept;

    [[nodiscard]] native::microseconds get_sender_time(instant now) const noexcept {
        return std::chrono::floor<native::microseconds>(now - epoch_);
    }

    identity_table identity_settings_;
    tx_queue* tx_queue_;
    const net::key_ring* keys_;
    native::stream_ciphers ciphers_;
    net::random_stream random_;
    cookie_issuer cookie_issuer_;
    instant epoch_;
    native::microseconds grace_ = 10s;
    std::uint64_t service_request_count_ = 0;
    std::uint32_t phase_;
    std::size_t repeating_stream_count_ = 0;
    os::page_array<identity_state> identities_;
    subscription_table table_;
    deadline_index<instant> schedule_;
    deadline_index<instant> expiry_;
    std::array<deadline_index<instant>::entry, net::max_burst_size> due_entries_;
};

}  // namespace systole
