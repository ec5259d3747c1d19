#include "engine/protocols/bfd/session.hpp"

#include <cassert>
#include <cstddef>

namespace systole {

using bfd::diagnostic;
using bfd::state;

bfd_session::bfd_session(const settings& session_settings, std::uint32_t discriminator,
                         std::uint64_t random_bits, instant first_tx_time) noexcept
    : local_{discriminator},
      auth_{session_settings.auth},
      is_passive_{session_settings.is_passive},
      is_batched_{session_settings.is_batched},
      next_tx_time_{is_passive_ ? instant::max() : first_tx_time},
      tx_auth_sequence_{static_cast<std::uint32_t>(random_bits)},
      jitter_state_{static_cast<std::uint32_t>(random_bits >> 32)},
      configured_timers_{session_settings.timers} {
    static_assert(offsetof(bfd_session, last_tx_time_) == 64);
    assert(discriminator != 0 && configured_timers_.detect_multiplier != 0);
    update_local_parameters();
    poll_state_ = poll_state::idle;
}

// The digest is verified first, so that a forged packet cannot set the sequence number.
net::drop_reason bfd_session::check_auth_section(net::bytes message, const bfd::control_packet& packet,
                                                 instant arrival_time) noexcept {
    assert(packet.length <= message.size());  // checked by decode()
    if (auth_ == nullptr || !packet.is_authenticated || !auth_->verify(message.first(packet.length)))
        return net::drop_reason::bad_mac;
    if (!has_sequence(auth_->type)) return net::drop_reason::none;
    const std::uint32_t sequence = bfd::read_sequence_number(message);
    const std::uint32_t sequence_delta = sequence - rx_auth_sequence_;
    const bool is_sequence_known =
        remote_.detect_multiplier != 0 && arrival_time < last_rx_time_ + 2 * get_detection_time();
    if (is_sequence_known && (sequence_delta > 3U * packet.sender.detect_multiplier ||
                              (sequence_delta == 0 && is_meticulous(auth_->type))))
        return net::drop_reason::replayed;
    rx_auth_sequence_ = sequence;
    return net::drop_reason::none;
}

void bfd_session::receive_packet(const bfd::control_packet& packet, instant arrival_time,
                                 instant now) noexcept {
    const duration previous_period = get_tx_period();
    record_rx_time(arrival_time);
    remote_ = packet.sender;
    is_final_pending_ |= packet.has_poll_bit;
    if (packet.has_final_bit && poll_state_ == poll_state::sent) {
        poll_state_ = poll_state::answered;
        active_tx_interval_ = local_.desired_min_tx_interval;
        active_rx_interval_ = local_.required_min_rx_interval;
    } else if (!packet.has_final_bit && poll_state_ == poll_state::answered) {
        poll_state_ = poll_state::idle;
        update_local_parameters();
    }
    reschedule_tx(previous_period, now);
    handle_remote_state(remote_.state, now);
}

void bfd_session::handle_remote_state(state remote_state, instant now) noexcept {
    const auto signal_down = [&] { set_state(state::down, diagnostic::neighbour_signalled_down, now); };
    switch (local_.state) {
        case state::admin_down: return;
        case state::down:
            if (remote_state == state::down) set_state(state::init, local_.diagnostic, now);
            if (remote_state == state::init) set_state(state::up, diagnostic::none, now);
            return;
        case state::init:
            if (remote_state == state::admin_down) signal_down();
            if (remote_state >= state::init) set_state(state::up, diagnostic::none, now);
            return;
        case state::up:
            if (remote_state <= state::down) signal_down();
            return;
    }
}

void bfd_session::handle_detection_timeout(instant now) noexcept {
    const duration previous_period = get_tx_period();
    remote_.discriminator = 0;
    remote_.required_min_rx_interval = bfd::microseconds{1};
    is_final_pending_ = false;
    reschedule_tx(previous_period, now);
    if (local_.state >= state::init) set_state(state::down, diagnostic::detection_time_expired, now);
}

void bfd_session::schedule_retry(instant retry_time) noexcept {
    if (!is_tx_suppressed()) next_tx_time_ = std::min(next_tx_time_, retry_time);
}

void bfd_session::set_timers(const bfd_timers& timers, instant now) noexcept {
    assert(timers.detect_multiplier != 0);
    const duration previous_period = get_tx_period();
    configured_timers_ = timers;
    if (poll_state_ == poll_state::idle || !is_up()) update_local_parameters();
    reschedule_tx(previous_period, now);
}

void bfd_session::enter_admin_down(instant now) noexcept {
    if (local_.state != state::admin_down)
        set_state(state::admin_down, diagnostic::administratively_down, now);
}

void bfd_session::leave_admin_down(instant now) noexcept {
    if (local_.state == state::admin_down) set_state(state::down, local_.diagnostic, now);
}

// A state change cannot wait for a Poll Sequence in progress. It does not need to: its parameters take effect
// at once, so it does not matter which packet the Final answers.
void bfd_session::set_state(state next_state, diagnostic reason, instant now) noexcept {
    assert(next_state != local_.state);
    local_.state = next_state;
    local_.diagnostic = reason;
    update_local_parameters();
    if (remote_.is_demand_mode && is_up()) poll_state_ = poll_state::pending;
    is_state_change_pending_ = true;
    next_tx_time_ = is_tx_suppressed() ? instant::max() : now;
}

// While Up, a change that could cause a false Down at either end waits for the Final (section 6.8.3).
void bfd_session::update_local_parameters() noexcept {
    const bfd::session_parameters previous_parameters = local_;
    local_.desired_min_tx_interval =
        is_up() ? configured_timers_.desired_min_tx_interval
                : std::max(configured_timers_.desired_min_tx_interval, slow_interval);
    local_.required_min_rx_interval = configured_timers_.required_min_rx_interval;
    local_.detect_multiplier = configured_timers_.detect_multiplier;
    if (local_ != previous_parameters) poll_state_ = poll_state::pending;
    active_tx_interval_ = is_up() ? std::min(active_tx_interval_, local_.desired_min_tx_interval)
                                  : local_.desired_min_tx_interval;
    active_rx_interval_ = is_up() ? std::max(active_rx_interval_, local_.required_min_rx_interval)
                                  : local_.required_min_rx_interval;
}

void bfd_session::reschedule_tx(duration previous_period, instant now) noexcept {
    if (get_tx_period() == previous_period) return;
    next_tx_time_ =
        is_state_change_pending_ && !is_tx_suppressed() ? now : std::max(compute_next_tx_time(), now);
}

}  // namespace systole
