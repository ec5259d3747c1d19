#pragma once

#include <algorithm>

#include "engine/protocols/native/session_state.hpp"
#include "engine/protocols/native/stream_mac.hpp"

// The data of a native session on the monitor's side. Poll thread only. See session_state.hpp for its states.
namespace systole {

using net::drop_reason;

/// How long a sender serves a subscription that is not renewed.
inline constexpr duration subscription_lifetime = 90s;

/// A message that was in transit for longer than this and than the peer's interval may be a replay.
inline constexpr duration max_transit_time = 2s;

/// Validates the stream messages of one session. It is all the session data that a heartbeat accesses, so it
/// is one cache line.
class alignas(64) native_stream {
public:
    native_stream() = default;
    native_stream(native::stream_token token, native::session_state initial_state) noexcept
        : state{initial_state}, token_{token} {}

    /// Whether `message`, a stream message, has this stream's token and incarnation. Its MAC is not checked.
    [[nodiscard]] bool matches_message(net::bytes message) const noexcept {
        const auto header = native::stream_message::decode(message);
        return is_granted() && header.token == token_ && header.incarnation == incarnation_;
    }

    [[nodiscard]] native::stream_key get_key() const noexcept { return {mac_state_, cipher_}; }
    void set_key(const native::stream_key& key) noexcept {
        mac_state_ = key.state;
        cipher_ = key.cipher;
    }

    /// Whether `message` was sent after the last accepted one. A notice may have the send time of a
    /// heartbeat.
    [[nodiscard]] bool is_newer(const native::stream_message& message) const noexcept {
        return message.send_time > last_send_time_ ||
               (message.send_time == last_send_time_ && is_on_schedule &&
                message.type != native::message_type::heartbeat);
    }

    /// The arrival time of a message sent at `send_time`, at the minimum delay seen since the last grant.
    [[nodiscard]] instant get_expected_arrival_time(native::microseconds send_time) const noexcept {
        return sender_epoch_ + send_time;
    }

    /// Records an accepted message. Returns the increase of the sequence number.
    std::uint32_t advance_sequence(std::uint32_t sequence, native::microseconds send_time,
                                   instant arrival_time) noexcept {
        const std::uint32_t sequence_delta = sequence - sequence_;
        sequence_ = sequence;
        last_send_time_ = send_time;
        sender_epoch_ = std::min(sender_epoch_, arrival_time - send_time);
        return sequence_delta;
    }

    /// Records a validated grant. Returns whether it begins a new incarnation. Call `set_key` afterwards.
    bool apply_grant(const native::response& grant, instant arrival_time) noexcept {
        const bool has_restarted = !is_granted() || grant.incarnation != incarnation_;
        if (has_restarted) {
            incarnation_ = grant.incarnation;
            last_send_time_ = native::microseconds{-1};
        }
        last_grant_time_ = grant.id.request_time;
        // Measuring the epoch again absorbs clock drift and an increase of the path's delay.
        sender_epoch_ = arrival_time - grant.send_time;
        return has_restarted;
    }

    /// Whether `grant` was sent after the last accepted message.
    [[nodiscard]] bool is_newer(const native::response& grant) const noexcept {
        return grant.send_time > last_send_time_;
    }

    [[nodiscard]] bool is_granted() const noexcept { return last_grant_time_ != instant{}; }

    /// Whether the sender may have dropped the subscription by `now`. One second allows for clock drift.
    [[nodiscard]] bool has_expired(instant now) const noexcept {
        return is_granted() && now >= last_grant_time_ + subscription_lifetime - 1s;
    }

    /// 20 to 36 s after the last grant, so that sessions that were granted together do not renew together.
    [[nodiscard]] instant get_renewal_time() const noexcept {
        return last_grant_time_ + 20s + static_cast<std::int64_t>(token_.bits >> 50) * 1ms;
    }

    [[nodiscard]] native::stream_token get_token() const noexcept { return token_; }
    [[nodiscard]] native::incarnation_id get_incarnation() const noexcept { return incarnation_; }

    /// Only `native_monitor::apply_event` changes it.
    native::session_state state = native::session_state::idle;

    /// The last accepted message was a heartbeat, so the gap to the next one is a sample for the detector.
    bool is_on_schedule = false;

private:
    native::cipher_id cipher_{};
    std::uint32_t sequence_ = 0;
    native::cipher_block mac_state_{};
    native::stream_token token_;
    native::incarnation_id incarnation_{};
    native::microseconds last_send_time_{};
    instant sender_epoch_;     // local time at which the sender's clock was zero, plus the path's delay
    instant last_grant_time_;  // send time of the last request that was granted
};

static_assert(sizeof(native_stream) == 64);

/// What a monitor requests from a peer.
struct subscription_parameters {
    duration interval;
    std::uint8_t speedup = 1;
    bool requests_services = false;
};

/// Tracks the requests to one peer and their responses.
class native_handshake {
public:
    /// A peer that never responded is suspected `final_response_timeout` after this many requests. They are
    /// `fast_retry_interval` apart, so that is over a second after the first.
    static constexpr std::uint8_t max_unanswered_requests = 3;
    static constexpr duration fast_retry_interval = 250ms;
    static constexpr duration slow_retry_interval = 900ms;
    static constexpr duration final_response_timeout = 520ms;

    native_handshake() = default;

    void set_parameters(const subscription_parameters& parameters) noexcept {
        interval_us_ = static_cast<std::uint32_t>(parameters.interval / 1us);
        speedup_ = parameters.speedup;
        requests_services_ = parameters.requests_services;
    }

    /// An interval of zero ends the subscription.
    [[nodiscard]] native::request make_request(const native::request_id& request_id,
                                               native::microseconds interval,
                                               std::string_view name) const noexcept {
        return {request_id, cookie_, interval, name, speedup_, requests_services_};
    }

    [[nodiscard]] bool is_requesting_services() const noexcept { return requests_services_; }
    [[nodiscard]] native::microseconds get_interval() const noexcept {
        return native::microseconds{interval_us_};
    }
    [[nodiscard]] duration get_transit_limit() const noexcept {
        return std::max<duration>(max_transit_time, get_interval());
    }

    /// Returns `none` if `response` is to a recent request that is newer than every request answered before.
    [[nodiscard]] drop_reason check_response(const native::response& response, instant now) const noexcept {
        if (response.id.request_time <= last_answered_request_time_ || response.id.request_time > now)
            return drop_reason::replayed;
        return now - response.id.request_time > get_transit_limit() ? drop_reason::held_back
                                                                    : drop_reason::none;
    }

    void record_response(const native::response& response) noexcept {
        last_answered_request_time_ = response.id.request_time;
        cookie_ = response.cookie;
        unanswered_count_ = 0;
    }

    /// Call it only for a request that the driver has sent.
    void record_request_sent() noexcept {
        unanswered_count_ = std::min<std::uint8_t>(unanswered_count_ + 1, 50);
    }
    void reset_unanswered_count() noexcept { unanswered_count_ = 0; }

    [[nodiscard]] bool is_unresponsive() const noexcept {
        return unanswered_count_ >= max_unanswered_requests;
    }

    [[nodiscard]] duration get_retry_interval() const noexcept {
        return unanswered_count_ < 4 ? fast_retry_interval : slow_retry_interval;
    }

    /// The last request replied to a challenge. The reply to a further challenge waits for the retry timer:
    /// a sender whose subscription table is full would otherwise get requests in a tight loop.
    bool is_challenged = false;

    /// A request is due regardless of the renewal time, and its grant counts as a heartbeat.
    bool is_probe_pending = false;

private:
    std::uint8_t unanswered_count_ : 7 = 0;
    bool requests_services_ : 1 = false;
    std::uint8_t speedup_ = 1;
    std::uint32_t interval_us_ = 0;
    native::address_cookie cookie_;
    instant last_answered_request_time_;
};

static_assert(sizeof(native_handshake) == 32);

}  // namespace systole
