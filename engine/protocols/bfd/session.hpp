#pragma once

#include <algorithm>

#include "engine/protocols/bfd/authentication.hpp"

namespace systole {

/// The configured timers, which apply while the session is Up.
struct bfd_timers {
    bfd::microseconds desired_min_tx_interval;
    bfd::microseconds required_min_rx_interval;
    std::uint8_t detect_multiplier = 3;

    bool operator==(const bfd_timers&) const = default;
};

/// The state machine of one end of an asynchronous BFD session (RFC 5880 section 6.8).
///
/// It runs on real time, does no I/O and makes no verdicts. Its owner passes it each received packet, calls
/// handle_detection_timeout() at get_expiry_time(), and calls write_packet() at get_next_tx_time(). Any
/// non-const call may change those two times.
///
/// A timer has three values: `configured_timers_` is the requested one, `local_` the one being advertised,
/// and `active_*_interval_` the one in effect. A Poll Sequence (section 6.5) moves a change through them, and
/// only one runs at a time.
///
/// Poll thread only.
class bfd_session {
public:
    /// The minimum TX interval of a session that is not Up (section 6.8.3).
    static constexpr bfd::microseconds slow_interval{1'000'000};

    struct settings {
        bfd_timers timers;
        const bfd::authentication* auth = nullptr;  ///< must outlive the session
        bool is_passive = false;
        bool is_batched = false;  ///< aligns TX times with those of other sessions, to send them together
    };

    bfd_session() = default;

    /// `discriminator` must be nonzero. `random_bits` seeds the jitter and the TX sequence number.
    bfd_session(const settings& session_settings, std::uint32_t discriminator, std::uint64_t random_bits,
                instant first_tx_time) noexcept;

    /// Returns `bad_mac`, `replayed` or `none`. After `none`, the caller must call record_rx_time() if
    /// is_steady_state(), and receive_packet() otherwise.
    net::drop_reason authenticate_packet(net::bytes message, const bfd::control_packet& packet,
                                         instant arrival_time) noexcept {
        if (auth_ == nullptr && !packet.is_authenticated) [[likely]]
            return net::drop_reason::none;
        return check_auth_section(message, packet, arrival_time);
    }

    /// Whether `packet` only confirms that the session is Up, and changes nothing else.
    [[nodiscard]] bool is_steady_state(const bfd::control_packet& packet) const noexcept {
        return packet.sender == remote_ && !packet.has_poll_bit && is_up() && poll_state_ == poll_state::idle;
    }
    void record_rx_time(instant arrival_time) noexcept {
        last_rx_time_ = std::max(last_rx_time_, arrival_time);
    }

    /// Applies an authenticated `packet` to the session (section 6.8.6).
    void receive_packet(const bfd::control_packet& packet, instant arrival_time, instant now) noexcept;

    /// Returns the end of the Detection Time, or instant::max() if no neighbour is known.
    [[nodiscard]] instant get_expiry_time() const noexcept {
        return remote_.discriminator == 0 ? instant::max() : last_rx_time_ + get_detection_time();
    }
    void handle_detection_timeout(instant now) noexcept;

    /// Returns when the next packet is due, or instant::max(). A Final is due at once.
    [[nodiscard]] instant get_next_tx_time() const noexcept {
        return is_final_pending_ ? instant{} : next_tx_time_;
    }

    /// Writes the next packet to `out` (`bfd::max_packet_size` bytes), reschedules, and returns its length.
    std::uint8_t write_packet(instant now, std::uint8_t* out) noexcept {
        bfd::control_packet packet{local_, remote_.discriminator};
        if (is_final_pending_) [[unlikely]] {
            is_final_pending_ = false;
            packet.has_final_bit = true;
        } else {
            packet.has_poll_bit = poll_state_ == poll_state::pending || poll_state_ == poll_state::sent;
            if (packet.has_poll_bit) poll_state_ = poll_state::sent;
            is_state_change_pending_ = false;
            last_tx_time_ = now;
            next_tx_time_ = compute_next_tx_time();
        }
        if (auth_ != nullptr) return auth_->sign(packet, tx_auth_sequence_++, out);
        encode(packet, out);
        return bfd::control_packet::size;
    }

    /// Call when the last packet could not be sent. The next is then due no later than `retry_time`.
    void schedule_retry(instant retry_time) noexcept;

    /// Applies `timers` through a Poll Sequence, which starts after any that is in progress.
    void set_timers(const bfd_timers& timers, instant now) noexcept;

    /// Replaces the keys. `auth` must have the same type as before and outlive its use by the session.
    void set_authentication(const bfd::authentication* auth) noexcept { auth_ = auth; }

    /// Sets `settings::is_batched`, from the next periodic packet on.
    void enable_batching() noexcept { is_batched_ = true; }

    /// Administrative control (section 6.8.16). Each does nothing if the session is already in that state.
    void enter_admin_down(instant now) noexcept;
    void leave_admin_down(instant now) noexcept;

    [[nodiscard]] const bfd::session_parameters& get_local() const noexcept { return local_; }
    [[nodiscard]] const bfd::session_parameters& get_remote() const noexcept { return remote_; }
    [[nodiscard]] bool is_up() const noexcept { return local_.state == bfd::state::up; }
    [[nodiscard]] settings get_settings() const noexcept {
        return {configured_timers_, auth_, is_passive_, is_batched_};
    }
    [[nodiscard]] instant get_last_rx_time() const noexcept { return last_rx_time_; }
    [[nodiscard]] instant get_last_tx_time() const noexcept { return last_tx_time_; }

    /// Like get_next_tx_time(), but ignores a pending Final.
    [[nodiscard]] instant get_scheduled_tx_time() const noexcept { return next_tx_time_; }

    /// The negotiated intervals, before jitter.
    [[nodiscard]] duration get_tx_interval() const noexcept {
        return std::max(active_tx_interval_, remote_.required_min_rx_interval);
    }
    [[nodiscard]] duration get_rx_interval() const noexcept {
        return std::max(active_rx_interval_, remote_.desired_min_tx_interval);
    }
    [[nodiscard]] duration get_detection_time() const noexcept {
        return remote_.detect_multiplier * get_rx_interval();
    }

private:
    enum class poll_state : std::uint8_t {
        idle,
        pending,
        sent,
        answered,  ///< more Finals may follow, so a new Poll waits for a packet without one
    };

    net::drop_reason check_auth_section(net::bytes message, const bfd::control_packet& packet,
                                        instant arrival_time) noexcept;
    void handle_remote_state(bfd::state remote_state, instant now) noexcept;
    void set_state(bfd::state next_state, bfd::diagnostic reason, instant now) noexcept;
    void update_local_parameters() noexcept;
    void reschedule_tx(duration previous_period, instant now) noexcept;

    /// Returns the interval of periodic packets, or 0 while none may be sent.
    [[nodiscard]] duration get_tx_period() const noexcept {
        const bool is_demand_mode = remote_.is_demand_mode && is_up() && remote_.state == bfd::state::up &&
                                    poll_state_ != poll_state::pending && poll_state_ != poll_state::sent;
        return is_demand_mode || is_tx_suppressed() || remote_.required_min_rx_interval.count() == 0
                   ? 0ns
                   : get_tx_interval();
    }
    [[nodiscard]] bool is_tx_suppressed() const noexcept { return is_passive_ && remote_.discriminator == 0; }

    // The jitter stays slightly inside the bounds of section 6.8.7, because a packet leaves a little after it
    // is due. A batched session rounds the time to a grid, so that many share a wake-up and a system call.
    instant compute_next_tx_time() noexcept {
        const auto interval = static_cast<std::uint64_t>(get_tx_period().count());
        if (interval == 0) return instant::max();
        const std::uint64_t granularity_ns =
            is_batched_ ? std::bit_floor(std::min<std::uint64_t>(interval / 16, 1 << 21)) : 1;
        const std::uint64_t min_delay_ns = interval * 49 / 64 + granularity_ns;
        const std::uint64_t max_delay_ns = interval * (local_.detect_multiplier == 1 ? 56 : 63) / 64;
        jitter_state_ = jitter_state_ * 1'664'525 + 1'013'904'223;
        const std::uint64_t delay_ns =
            min_delay_ns + ((max_delay_ns - min_delay_ns) * (jitter_state_ >> 16) >> 16);
        return instant{duration{(static_cast<std::uint64_t>(to_nanoseconds(last_tx_time_)) + delay_ns) &
                                -granularity_ns}};
    }

    // The fields that a steady-state packet needs fill the first cache line.
    bfd::session_parameters local_;
    bfd::session_parameters remote_{.required_min_rx_interval = bfd::microseconds{1}};
    instant last_rx_time_;
    const bfd::authentication* auth_ = nullptr;
    bfd::microseconds active_tx_interval_{};
    bfd::microseconds active_rx_interval_{};
    std::uint32_t rx_auth_sequence_ = 0;
    poll_state poll_state_ = poll_state::idle;
    bool is_final_pending_ = false;
    bool is_passive_ = false;
    bool is_batched_ = false;

    instant last_tx_time_;
    instant next_tx_time_ = instant::max();
    std::uint32_t tx_auth_sequence_ = 0;
    std::uint32_t jitter_state_ = 0;
    bfd_timers configured_timers_{};
    bool is_state_change_pending_ = false;  // a state change is sent at once, outside the schedule
};

}  // namespace systole
