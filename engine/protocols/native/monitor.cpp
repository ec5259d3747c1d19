#include "engine/protocols/native/monitor.hpp"

namespace systole {
namespace {

using native::session_event;
using native::session_state;

/// A silent peer is probed to find a restart, but only after this much silence: a short delay of a million
/// fast peers would otherwise start a million handshakes.
constexpr duration min_silence_before_probe = 100ms;

/// The session index of a request whose TX status is ignored.
constexpr peer_index no_peer = UINT32_MAX;

}  // namespace

native_monitor::native_monitor(const protocol_context& context, const net::key_ring& keys,
                               native::monitor_id id, net::random_stream random)
    : table_{&context.table},
      clock_{&context.clock},
      tx_queue_{&context.tx},
      keys_{&keys},
      has_multiple_keys_{keys.get_key_sets().size() > 1},
      shard_index_{context.shard_index},
      random_{random},
      id_{id},
      streams_{table_->capacity()},
      handshakes_{table_->capacity()},
      request_timers_{table_->capacity()} {}

bool native_monitor::apply_event(peer_index peer, session_event event, instant now) noexcept {
    const auto next_state = get_next_state(get_state(peer), event);
    if (!next_state) return false;
    streams_[peer].state = *next_state;
    // The table itself publishes a heartbeat, together with its sample, and a removal.
    if (*next_state == session_state::alive || *next_state == session_state::idle) return true;
    const auto [state, reason] = get_verdict(*next_state);
    const shm::peer_record& record = table_->get_record(peer);
    if (record.state.get() != state || record.reason.get() != reason)
        table_->set_state(peer, state, reason, now);
    return true;
}

void native_monitor::apply_heartbeat_event(peer_index peer, instant now) noexcept {
    const bool is_recent = table_->get_state(peer) == peer_state::alive;
    apply_event(peer, is_recent ? session_event::heartbeat : session_event::stale_heartbeat, now);
}

void native_monitor::check_invariants(peer_index peer) const noexcept {
    const session_state state = get_state(peer);
    if (state == session_state::idle) return;
    assert(table_->get_state(peer) == get_verdict(state).state);
    assert(state == session_state::alive ||
           table_->get_record(peer).reason.get() == get_verdict(state).reason);
    assert(request_timers_.get(peer) != instant::max());
    if (state == session_state::alive) {
        assert(table_->has_deadline(peer));
    } else if (is_late(state)) {
        assert(table_->has_deadline(peer) || handshakes_[peer].is_probe_pending);
    } else if (!is_unknown(state)) {
        assert(!table_->has_deadline(peer));
    }
}

void native_monitor::add(peer_index peer, const subscription_parameters& parameters, duration start_jitter,
                         instant now) noexcept {
    assert(get_state(peer) == session_state::idle);
    open_stream(peer);
    apply_event(peer, session_event::added, now);
    handshakes_[peer].set_parameters(parameters);
    request_timers_.set(peer, now + random_.generate_duration(start_jitter));
    ++peer_count_;
}

void native_monitor::open_stream(peer_index peer) noexcept {
    // The low bit keeps the token from being zero, which is the token of an idle slot.
    streams_[peer] =
        native_stream{native::stream_token::make(shard_index_, peer, random_.next() | 1), get_state(peer)};
    handshakes_[peer] = {};
}

void native_monitor::end_stream(peer_index peer, const std::optional<net::endpoint>& previous_address,
                                instant now) noexcept {
    const auto label = table_->get_label(peer);
    if (!label || !streams_[peer].is_granted() || is_final(get_state(peer))) return;
    encode(handshakes_[peer].make_request({streams_[peer].get_token(), id_, now}, 0us, label->name.view()),
           keys_->get_primary_keys(),
           tx_queue_->add(native::protocol, previous_address.value_or(label->address),
                          get_state(peer) == session_state::alive ? net::traffic_class::renewal
                                                                  : net::traffic_class::probe,
                          no_peer));
}

void native_monitor::handle_address_change(peer_index peer, const net::endpoint& previous_address,
                                           instant now) noexcept {
    end_stream(peer, previous_address, now);
    open_stream(peer);
    if (apply_event(peer, session_event::address_changed, now)) table_->clear_deadline(peer);
}

void native_monitor::update_parameters(peer_index peer, const subscription_parameters& parameters,
                                       duration start_jitter, instant now) noexcept {
    handshakes_[peer].set_parameters(parameters);
    schedule_probe(peer, now + random_.generate_duration(start_jitter));
}

std::optional<shm::peer_label> native_monitor::find_service_subscription(const native::request_id& request_id,
                                                                         instant now) const noexcept {
    const peer_index peer = request_id.token.get_slot();
    const bool is_own_request = peer < streams_.size() && streams_[peer].get_token() == request_id.token &&
                                request_id.monitor == id_ && handshakes_[peer].is_requesting_services() &&
                                request_id.request_time > now - subscription_lifetime;
    return is_own_request ? table_->get_label(peer) : std::nullopt;
}

void native_monitor::remove(peer_index peer, instant now) noexcept {
    if (get_state(peer) == session_state::idle) return;
    end_stream(peer, std::nullopt, now);
    apply_event(peer, session_event::removed, now);
    streams_[peer] = {};
    request_timers_.clear(peer);
    table_->clear_deadline(peer);
    --peer_count_;
}

// The burst is processed in several short loops, which is faster than one long loop because the cache misses
// of each loop overlap with the work of the next.
[[gnu::flatten]] std::size_t native_monitor::receive_stream_messages(
    std::span<const net::rx_datagram> datagrams, shm::shard_counters& counters, instant now) noexcept {
    std::array<peer_index, net::max_burst_size> peers;
    std::size_t count = 0;
    for (; count < datagrams.size(); ++count) {
        const net::bytes message = datagrams[count].payload;
        const auto peer = native::is_stream_message(message) ? find_target_peer(message) : std::nullopt;
        if (!peer) break;
        peers[count] = *peer;
        prefetch_line(&streams_[*peer]);
    }
    native::mac_batch macs;
    for (std::size_t index = 0; index < count; ++index) {
        table_->prefetch(peers[index]);
        macs.set(index, streams_[peers[index]].get_key(),
                 native::stream_message::read_authenticated_block(datagrams[index].payload));
    }
    macs.compute_macs(ciphers_, count);
    if (table_->has_windows()) {
        for (const peer_index peer : std::span{peers}.first(count)) table_->prefetch_window(peer);
    }
    std::size_t accepted_count = count;
    for (std::size_t index = 0; index < count; ++index) {
        const peer_index peer = peers[index];
        const net::bytes message = datagrams[index].payload;
        drop_reason reason = drop_reason::unknown_stream;
        if (streams_[peer].matches_message(message)) [[likely]] {
            const bool is_authentic =
                macs[index] == native::stream_message::read_mac(message) || try_other_keys(peer, message);
            reason = is_authentic ? handle_stream_message(peer, datagrams[index], now) : drop_reason::bad_mac;
        }
        if (reason == drop_reason::none) [[likely]]
            continue;
        counters.count_drop(reason);
        --accepted_count;
    }
    counters.heartbeat_count.add(accepted_count);
    return count;
}

native::stream_key native_monitor::derive_key(peer_index peer, const net::key_set& keys) noexcept {
    return ciphers_.derive_stream_key(keys, streams_[peer].get_token(), id_,
                                      streams_[peer].get_incarnation());
}

// During a key rotation the sender switches a stream's key with a grant, which may be lost or reordered.
[[gnu::noinline, gnu::cold]] bool native_monitor::try_other_keys(peer_index peer,
                                                                 net::bytes message) noexcept {
    return has_multiple_keys_ && std::ranges::any_of(keys_->get_key_sets(), [&](const net::key_set& keys) {
               const native::stream_key key = derive_key(peer, keys);
               native::mac_batch mac;
               mac.set(0, key, native::stream_message::read_authenticated_block(message));
               mac.compute_macs(ciphers_, 1);
               const bool is_match = mac[0] == native::stream_message::read_mac(message);
               if (is_match) streams_[peer].set_key(key);
               return is_match;
           });
}

inline drop_reason native_monitor::accept_heartbeat(peer_index peer, const native::stream_message& message,
                                                    instant arrival_time, instant now) noexcept {
    native_stream& stream = streams_[peer];
    const std::uint32_t sequence_delta =
        stream.advance_sequence(message.sequence, message.send_time, arrival_time);
    table_->record_heartbeat(
        peer, {arrival_time, message.interval, sequence_delta, std::exchange(stream.is_on_schedule, true)},
        now);
    return drop_reason::none;
}

inline drop_reason native_monitor::handle_stream_message(peer_index peer, const net::rx_datagram& datagram,
                                                         instant now) noexcept {
    const native_stream& stream = streams_[peer];
    const auto message = native::stream_message::decode(datagram.payload);
    if (!stream.is_newer(message)) [[unlikely]]
        return drop_reason::replayed;
    const instant expected_time = stream.get_expected_arrival_time(message.send_time);
    const instant arrival_time = clock_->get_arrival_time(datagram, expected_time, now);
    // The fast path is a punctual heartbeat from an alive peer, which changes no state.
    if (message.type != native::message_type::heartbeat || stream.state != session_state::alive ||
        arrival_time - expected_time > max_transit_time / 2) [[unlikely]]
        return handle_stream_message_slow_path(peer, datagram.payload, arrival_time, now);
    return accept_heartbeat(peer, message, arrival_time, now);
}

[[gnu::noinline]] drop_reason native_monitor::handle_stream_message_slow_path(peer_index peer,
                                                                              net::bytes payload,
                                                                              instant arrival_time,
                                                                              instant now) noexcept {
    const auto message = native::stream_message::decode(payload);
    if (message.type != native::message_type::heartbeat || is_final(get_state(peer)))
        return handle_notice(peer, message, arrival_time, now);
    if (is_delayed(peer, arrival_time - streams_[peer].get_expected_arrival_time(message.send_time), now))
        return drop_reason::held_back;
    accept_heartbeat(peer, message, arrival_time, now);
    apply_heartbeat_event(peer, now);
    return drop_reason::none;
}

drop_reason native_monitor::handle_notice(peer_index peer, const native::stream_message& notice,
                                          instant arrival_time, instant now) noexcept {
    if (!native::is_stream_type(notice.type)) return drop_reason::malformed;
    if (notice.type == native::message_type::succeeded) {
        streams_[peer].advance_sequence(notice.sequence, notice.send_time, arrival_time);
        schedule_probe(peer, now);
        return drop_reason::none;
    }
    if (is_final(get_state(peer))) return drop_reason::replayed;
    // A final notice stays true however late it arrives. The others describe the present.
    if (!native::is_final(notice.type) &&
        is_delayed(peer, arrival_time - streams_[peer].get_expected_arrival_time(notice.send_time), now))
        return drop_reason::held_back;
    streams_[peer].advance_sequence(notice.sequence, notice.send_time, arrival_time);
    apply_notice(peer, notice.type, notice.interval, now);
    return drop_reason::none;
}

void native_monitor::apply_notice(peer_index peer, native::message_type notice, duration grace,
                                  instant now) noexcept {
    streams_[peer].is_on_schedule = false;
    switch (notice) {
        case native::message_type::died: apply_event(peer, session_event::died_notice, now); break;
        case native::message_type::hung: apply_event(peer, session_event::hung_notice, now); break;
        case native::message_type::grace:
            apply_event(peer, session_event::grace_notice, now);
            handshakes_[peer].is_probe_pending = false;
            table_->clear_deadline(peer);  // each repetition of the notice restarts the grace
            table_->arm_deadline(peer, std::min(grace, native::max_heartbeat_interval));
            break;
        default:
            assert(notice == native::message_type::goodbye);
            apply_event(peer, session_event::goodbye_notice, now);
    }
    request_timers_.set_if_earlier(peer, now + min_silence_before_probe);
}

// An attacker can capture heartbeats and deliver them after their sender has died; their send time shows it.
// A path may also just have become slower. So at half the limit the peer is probed: its grant proves that it
// is alive and measures the path's delay again.
bool native_monitor::is_delayed(peer_index peer, duration lag, instant now) noexcept {
    const shm::peer_record& record = table_->get_record(peer);
    const duration limit = handshakes_[peer].get_transit_limit();
    const bool is_too_old = lag > limit || (is_suspect(get_state(peer)) && lag > record.suspect_after.get());
    if ((is_too_old || lag > limit / 2) && !handshakes_[peer].is_probe_pending) schedule_probe(peer, now);
    return is_too_old;
}

void native_monitor::schedule_probe(peer_index peer, instant probe_time) noexcept {
    handshakes_[peer].is_probe_pending = true;
    request_timers_.set_if_earlier(peer, probe_time);
}

drop_reason native_monitor::handle_response(peer_index peer, const net::rx_datagram& datagram,
                                            instant now) noexcept {
    if (get_state(peer) == session_state::idle ||
        native::read_token(datagram.payload) != streams_[peer].get_token())
        return drop_reason::unknown_stream;
    native::response response{};
    const auto [open_error, keys] = decode_with_key_ring(datagram.payload, *keys_, response);
    if (open_error != drop_reason::none) return open_error;
    if (response.id.monitor != id_) return drop_reason::unknown_stream;
    native_handshake& handshake = handshakes_[peer];
    if (const auto reason = handshake.check_response(response, now); reason != drop_reason::none)
        return reason;

    // A response cancels the `final_response_timeout` that `handle_tx_completion` armed.
    if (handshake.is_unresponsive() && is_unknown(get_state(peer)) && get_state(peer) != session_state::grace)
        table_->clear_deadline(peer);
    handshake.record_response(response);
    if (response.type == native::message_type::grant) {
        handle_grant(peer, response, *keys, clock_->get_arrival_time(datagram, response.id.request_time, now),
                     now);
    } else if (!std::exchange(handshake.is_challenged, true) && tx_queue_->get_free_count() > 0) {
        send_request(peer, now);
    } else {
        apply_event(peer, session_event::sender_full, now);
    }
    return drop_reason::none;
}

void native_monitor::handle_grant(peer_index peer, const native::response& grant, const net::key_set& keys,
                                  instant arrival_time, instant now) noexcept {
    native_stream& stream = streams_[peer];
    // The grant of a routine renewal is not a heartbeat: it changes neither the deadline nor the detector.
    const bool counts_as_heartbeat = std::exchange(handshakes_[peer].is_probe_pending, false) ||
                                     stream.has_expired(now) || is_unknown(stream.state) ||
                                     stream.state == session_state::hung;
    const bool has_restarted = stream.apply_grant(grant, arrival_time);
    stream.set_key(derive_key(peer, keys));
    // The peer's daemon is running, and sends a `succeeded` notice when there is a new incarnation.
    if (is_final(stream.state) && !has_restarted)
        return request_timers_.set(peer, now + native_handshake::slow_retry_interval);
    if (!stream.is_newer(grant)) return;
    if (grant.status != native::message_type::heartbeat) {
        stream.advance_sequence(grant.sequence, grant.send_time, arrival_time);
        if (has_restarted) table_->reset_incarnation(peer, static_cast<std::uint64_t>(grant.incarnation));
        return apply_notice(peer, grant.status, grant.interval, now);
    }
    if (!has_restarted && !counts_as_heartbeat) return;

    const heartbeat_sample sample{
        arrival_time, grant.interval,
        std::max(stream.advance_sequence(grant.sequence, grant.send_time, arrival_time), 1U), false};
    stream.is_on_schedule = false;
    if (has_restarted) {
        table_->record_restart(peer, static_cast<std::uint64_t>(grant.incarnation), sample, now);
    } else {
        table_->record_heartbeat(peer, sample, now);
    }
    apply_heartbeat_event(peer, now);
}

void native_monitor::handle_timeout(const peer_table::due_peer& due_entry, instant now) noexcept {
    const peer_index peer = due_entry.slot;
    const session_state state = get_state(peer);
    native_handshake& handshake = handshakes_[peer];
    assert(state == session_state::alive || is_late(state) || is_unknown(state));
    if (table_->extend_for_slowdown(peer, handshake.get_interval(), now)) return;

    if (streams_[peer].has_expired(now) && !handshake.is_unresponsive()) {
        // The peer stopped sending because this monitor did not renew the subscription.
        apply_event(peer, session_event::local_fault, now);
        handshake.reset_unanswered_count();
        request_timers_.set_if_earlier(peer, now);
    } else if (const instant suppress_until = get_suppression_deadline(peer); now < suppress_until) {
        // The responses may have been lost here. An unknown peer gets a deadline after three more requests.
        handshake.reset_unanswered_count();
        if (!is_unknown(state)) table_->arm_deadline(peer, suppress_until - now);
    } else if (state == session_state::grace && !handshake.is_probe_pending) {
        // The peer's daemon may have restarted since the last request.
        schedule_probe(peer, now);
        table_->arm_deadline(peer, native_handshake::fast_retry_interval);
    } else if (state == session_state::late && clock_->has_dead_link()) {
        schedule_probe(peer, now);  // `update_reachability` arms the deadline again
    } else if (state == session_state::alive) {
        handle_overdue(peer, now);
    } else if (table_->try_extend_timeout(due_entry)) {
        handle_timeout_extension(peer, now);
    } else {
        const bool has_heartbeat = table_->get_record(peer).heartbeat_count.get() > 0;
        apply_event(peer, has_heartbeat ? session_event::timeout : session_event::request_timeout, now);
    }
}

void native_monitor::handle_overdue(peer_index peer, instant now) noexcept {
    apply_event(peer, session_event::overdue, now);
    table_->arm_suspect_deadline(peer);
    request_timers_.set_if_earlier(peer,
                                   table_->get_record(peer).last_rx_time.get() + min_silence_before_probe);
    if (clock_->has_dead_link()) schedule_probe(peer, now);
}

void native_monitor::handle_timeout_extension(peer_index peer, instant now) noexcept {
    // An RX overflow that recurs with each interval would drop all heartbeats of the same peers.
    schedule_probe(peer, now);
    // The responses to the requests so far may be among the dropped packets, so the count starts again.
    if (get_state(peer) == session_state::subscribing) {
        table_->clear_deadline(peer);
        handshakes_[peer].reset_unanswered_count();
    }
}

// Returns the time before which `peer` must not be suspected. The observation clock runs between losses that
// are far apart. But while every packet is dropped, the last one may have been this peer's heartbeat, so it
// has one more interval. An unknown peer is judged by its responses, and must have been probed again since.
instant native_monitor::get_suppression_deadline(peer_index peer) const noexcept {
    const instant loss_time = clock_->get_last_total_loss_time();
    if (loss_time == instant{} || get_state(peer) == session_state::alive) return {};
    if (is_unknown(get_state(peer)) && (clock_->is_total_loss() || handshakes_[peer].is_unresponsive()))
        return loss_time + native_handshake::slow_retry_interval + native_handshake::final_response_timeout;
    if (!clock_->is_total_loss()) return {};
    return loss_time + shm::to_duration(table_->get_record(peer).announced_interval.get()) * 9 / 8;
}

instant native_monitor::get_next_request_deadline(peer_index peer) const noexcept {
    if (handshakes_[peer].is_probe_pending || is_unknown(get_state(peer))) return {};
    const instant renewal_time = streams_[peer].get_renewal_time();
    if (get_state(peer) == session_state::alive) return renewal_time;
    return std::min(renewal_time, table_->get_record(peer).last_rx_time.get() + min_silence_before_probe);
}

void native_monitor::send_due_requests(instant now) noexcept {
    std::array<deadline_index<instant>::entry, net::max_burst_size / 2> due_timers;
    for (const auto [peer, scheduled_time] :
         request_timers_.pop_due(now, std::span{due_timers}.first(std::min(
                                          due_timers.size(), tx_queue_->get_low_priority_free_count())))) {
        native_handshake& handshake = handshakes_[peer];
        if (const instant next_request_time = get_next_request_deadline(peer); now < next_request_time) {
            request_timers_.set(peer, next_request_time);
            continue;
        }
        handshake.is_challenged = false;
        send_request(peer, now);
    }
}

void native_monitor::send_request(peer_index peer, instant now) noexcept {
    const auto label = table_->get_label(peer);
    // The control thread is writing the label, or the peer's host name is not resolved yet.
    if (!label || label->address.address.is_wildcard()) return request_timers_.set(peer, now + 1s);
    const native_handshake& handshake = handshakes_[peer];
    const bool is_responsive = get_state(peer) == session_state::alive || handshake.is_challenged;
    encode(handshake.make_request({streams_[peer].get_token(), id_, now}, handshake.get_interval(),
                                  label->name.view()),
           keys_->get_primary_keys(),
           tx_queue_->add(native::protocol, label->address,
                          is_responsive ? net::traffic_class::renewal : net::traffic_class::probe, peer));
}

// While one of several local links is down, the TX status of a probe shows whether the peer is behind it.
void native_monitor::update_reachability(peer_index peer, net::tx_status status, instant now) noexcept {
    const session_state state = get_state(peer);
    const bool is_past_grace = state == session_state::grace && handshakes_[peer].is_probe_pending;
    if ((is_late(state) || is_past_grace) && clock_->has_dead_link() && status == net::tx_status::failed) {
        handshakes_[peer].reset_unanswered_count();
        apply_event(peer, session_event::local_fault, now);
    } else if (is_late(state)) {
        const bool is_routed = clock_->has_dead_link() && status == net::tx_status::sent;
        apply_event(peer, is_routed ? session_event::probe_routed : session_event::probe_not_routed, now);
        table_->arm_deadline(peer, status == net::tx_status::busy ? 10ms : 0ms);
    }
}

void native_monitor::handle_tx_completion(const net::tx_datagram& request, instant now) noexcept {
    const peer_index peer = request.session_index;
    if (peer == no_peer || get_state(peer) == session_state::idle) return;
    native_handshake& handshake = handshakes_[peer];
    update_reachability(peer, request.status, now);
    if (request.status != net::tx_status::sent) {
        // The subscription expires because this request was not sent, whatever happened to earlier ones.
        if (get_state(peer) == session_state::alive && streams_[peer].has_expired(now))
            handshake.reset_unanswered_count();
        const duration min_backoff = request.status == net::tx_status::busy ? 10ms : 400ms;
        return request_timers_.set(peer, now + 1ms +
                                             random_.generate_duration(std::clamp<duration>(
                                                 compute_start_jitter(peer_count_), min_backoff, 900ms)));
    }
    handshake.record_request_sent();
    // The stream of a peer that never renews must not keep accepting a retired key.
    if (has_multiple_keys_ && handshake.is_unresponsive())
        streams_[peer].set_key(derive_key(peer, keys_->get_primary_keys()));
    // While the timeout is extended, retry every `interval / 4`: the same RX overflow may drop the response.
    const bool is_timeout_extended =
        is_late(get_state(peer)) && table_->get_record(peer).is_timeout_extended.get();
    request_timers_.set(
        peer, now + std::min<duration>(handshake.get_retry_interval(),
                                       is_timeout_extended ? duration{handshake.get_interval()} / 4 : 1s));
    if (handshake.is_unresponsive() && is_unknown(get_state(peer))) {
        table_->arm_deadline(peer, native_handshake::final_response_timeout);
    }
}

}  // namespace systole
