#include "engine/protocols/bfd/monitor.hpp"

#include <cassert>

#include "engine/os/for_each_with_prefetch.hpp"
#include "engine/protocols/bfd/status.hpp"

namespace systole {
namespace {

/// With more sessions than this on a shard, they send in batches.
constexpr std::size_t batching_threshold = 256;

/// The session index of a datagram whose session has been removed, and the result of a failed lookup.
constexpr std::uint32_t no_session = UINT32_MAX;
constexpr std::uint8_t max_unanswered_probes = 3;

duration get_slow_interval(const bfd_session& session) noexcept {
    const bfd_timers timers = session.get_settings().timers;
    return std::max(
        {bfd_session::slow_interval, timers.desired_min_tx_interval, timers.required_min_rx_interval});
}

/// How long the remote system may reject a restarted session: it keeps the previous discriminator for one
/// Detection Time, and the previous sequence number for two.
duration get_stale_session_timeout(const bfd_session& session) noexcept {
    return (2 * session.get_local().detect_multiplier + 2) * get_slow_interval(session);
}

duration get_remote_detection_time(const bfd_session& session) noexcept {
    return session.get_local().detect_multiplier * session.get_tx_interval();
}

/// Whether a packet due at `scheduled_time` has used half of the margin in the remote Detection Time.
bool is_tx_overdue(const bfd_session& session, instant scheduled_time, instant now) noexcept {
    const duration interval = session.get_tx_interval();
    return now > scheduled_time &&
           now - scheduled_time >=
               std::max(interval / 8, (get_remote_detection_time(session) - interval) / 2);
}

/// If failing to send until `now` takes the remote session Down, this end has noticed by the returned time.
instant compute_suppression_deadline(const bfd_session& session, instant now) noexcept {
    return now + get_remote_detection_time(session) + session.get_detection_time();
}

}  // namespace

bfd_monitor::bfd_monitor(const protocol_context& context, const settings& /*module_settings*/,
                         net::random_stream& random, instant /*now*/)
    : details_{context.segment.geometry.get_shard_section(context.segment.bfd_details, context.shard_index)},
      table_{&context.table},
      clock_{&context.clock},
      tx_queue_{&context.tx},
      random_{random.split()},
      geometry_{context.segment.geometry},
      shard_index_{context.shard_index},
      id_mask_{static_cast<std::uint32_t>(std::bit_ceil(details_.size()) - 1)},
      id_salt_{static_cast<std::uint32_t>(random_.next()) & id_mask_},
      sessions_{details_.size()},
      peers_{details_.size()},
      ids_{table_->capacity()},
      free_ids_{details_.size()},
      path_index_{details_.size()},
      timers_{details_.size()} {}

// Unused ids go first, then the one freed longest ago, so that a removed session's late packets rarely carry
// the id of a new one.
bfd_monitor::session_id bfd_monitor::allocate_id() noexcept {
    assert(session_count_ < sessions_.size());
    ++session_count_;
    return high_water_mark_ < sessions_.size() ? high_water_mark_++
                                               : free_ids_[reused_id_count_++ % free_ids_.size()];
}

void bfd_monitor::add_peer(const peer_change<peer_parameters>& change, instant now) noexcept {
    const session_id id = ids_[change.peer] = allocate_id();
    if (!is_batched_ && session_count_ > batching_threshold) {
        is_batched_ = true;
        for (session_entry& entry : sessions_.to_span().first(high_water_mark_))
            entry.session.enable_batching();
    }
    peers_[id] = change.peer;
    sessions_[id] = {.path = change.parameters.path};
    path_index_.add(id, change.parameters.path);
    bfd_session::settings session_settings = change.parameters.session;
    session_settings.is_batched = is_batched_;
    open_session(id, session_settings, now + random_.generate_duration(change.start_jitter));
    if (session_settings.is_passive)
        table_->arm_deadline(change.peer, get_stale_session_timeout(sessions_[id].session));
}

// A discriminator holds the shard and the salted session id, so that a packet finds its session without a
// search. The other bits are random, except that it is never zero and never the session's previous one.
void bfd_monitor::open_session(session_id id, const bfd_session::settings& session_settings,
                               instant first_tx_time) noexcept {
    bfd_session& session = sessions_[id].session;
    const std::uint32_t lowest_random_bit = (id_mask_ + 1) << bfd::shard_bits;
    std::uint32_t discriminator = (static_cast<std::uint32_t>(random_.next()) & -lowest_random_bit) |
                                  1U << 31 | (id ^ id_salt_) << bfd::shard_bits | shard_index_;
    if (discriminator == session.get_local().discriminator) discriminator ^= lowest_random_bit;
    session = {session_settings, discriminator, random_.next(), first_tx_time};
    schedule_timer(id);
    publish_status(id);
}

void bfd_monitor::remove_peer(peer_index peer, instant now) noexcept {
    const session_id id = ids_[peer];
    bfd_session& session = sessions_[id].session;
    assert(sessions_[id].is_in_use() && peers_[id] == peer);
    session.enter_admin_down(now);
    if (session.get_next_tx_time() <= now) {
        transmit_packet(id, now);
        tx_queue_->get_pending().back().session_index = no_session;  // `id` may be reused in this step
    }
    session = {};
    path_index_.remove(id);
    timers_.clear(id);
    details_[id].lock.write([&] { details_[id].status.set({}); });
    free_ids_[freed_id_count_++ % free_ids_.size()] = id;
    --session_count_;
}

void bfd_monitor::update_peer(const peer_change<peer_parameters>& change, instant now) noexcept {
    const session_id id = ids_[change.peer];
    assert(sessions_[id].path == change.parameters.path);
    sessions_[id].session.set_authentication(change.parameters.session.auth);
    sessions_[id].session.set_timers(change.parameters.session.timers, now);
    schedule_timer(id);
    publish_status(id);
}

void bfd_monitor::execute_command(const command& module_command, instant now) noexcept {
    const peer_index peer = module_command.peer;
    assert(table_->contains(peer) && table_->get_protocol(peer) == protocol);
    const session_id id = ids_[peer];
    bfd_session& session = sessions_[id].session;
    switch (module_command.action) {
        case bfd_action::disable:
            session.enter_admin_down(now);
            table_->set_state(peer, peer_state::unknown, state_reason::starting, now);
            break;
        case bfd_action::enable:
            if (session.get_local().state != bfd::state::admin_down) break;
            session.leave_admin_down(now);
            table_->arm_deadline(peer, get_stale_session_timeout(session));
            break;
        case bfd_action::restart:
            open_session(id, session.get_settings(), now);
            table_->set_state(peer, peer_state::unknown, state_reason::starting, now);
            table_->arm_deadline(peer, get_stale_session_timeout(session));
            break;
    }
    schedule_timer(id);
    publish_status(id);
}

void bfd_monitor::check_invariants(peer_index peer) const noexcept {
    const session_id id = ids_[peer];
    [[maybe_unused]] const bfd_session& session = sessions_[id].session;
    [[maybe_unused]] const peer_state state = table_->get_state(peer);
    assert(sessions_[id].is_in_use() && peers_[id] == peer);
    assert(state != peer_state::dead);
    assert(state != peer_state::alive || (session.is_up() && table_->has_deadline(peer)));
    // An undecided peer has a deadline, or a session that will expire or send, unless it is disabled.
    assert(state >= peer_state::suspect || table_->has_deadline(peer) || timers_.get(id) != instant::max() ||
           session.get_local().state == bfd::state::admin_down);
}

inline void bfd_monitor::prefetch_session(session_id id) const noexcept {
    for (std::size_t byte_offset = 0; byte_offset < sizeof(session_entry); byte_offset += 64)
        prefetch_line(reinterpret_cast<const char*>(&sessions_[id]) + byte_offset);
}

[[gnu::flatten]] std::size_t bfd_monitor::receive_burst(std::span<const net::rx_datagram> datagrams,
                                                        shm::shard_counters& counters, instant now) noexcept {
    const std::span packets{datagrams.begin(), std::ranges::find_if_not(datagrams, is_bfd_packet)};
    std::size_t accepted_count = 0;
    for_each_with_prefetch(
        packets,
        [&](const net::rx_datagram& datagram) {
            const session_id id = get_session_id(bfd::read_your_discriminator(datagram.payload));
            if (!is_in_range(id)) return;
            prefetch_session(id);
            table_->prefetch_verdict(peers_[id]);
        },
        [&](const net::rx_datagram& datagram) {
            const net::drop_reason reason = handle_packet(datagram, now);
            if (reason != net::drop_reason::none) return counters.count_drop(reason);
            ++accepted_count;
        });
    counters.heartbeat_count.add(accepted_count);
    return packets.size();
}

inline bfd_monitor::session_id bfd_monitor::find_session(const bfd::control_packet& packet,
                                                         const net::rx_datagram& datagram) const noexcept {
    if (packet.your_discriminator == 0) [[unlikely]]
        return path_index_.find(datagram).value_or(no_session);
    const session_id id = get_session_id(packet.your_discriminator);
    const bool is_match = is_in_range(id) &&
                          sessions_[id].session.get_local().discriminator == packet.your_discriminator &&
                          sessions_[id].path.remote.port == datagram.to.port;
    return is_match ? id : no_session;
}

// A packet without a timestamp may have waited in a backlog. It keeps the session Up, as RFC 5880 requires,
// but its arrival time is taken to be no later than when it was due.
[[gnu::always_inline]] inline void bfd_monitor::record_heartbeat(session_id id,
                                                                 const net::rx_datagram& datagram,
                                                                 std::optional<std::uint64_t> incarnation,
                                                                 instant now) noexcept {
    const bfd_session& session = sessions_[id].session;
    const duration interval = session.get_rx_interval();
    const instant expected_time =
        incarnation ? now : table_->get_record(peers_[id]).last_rx_time.get() + interval;
    table_->record_heartbeat(peers_[id], {clock_->get_arrival_time(datagram, expected_time, now), interval},
                             detect::forecast::make_linear(interval, interval, session.get_detection_time()),
                             incarnation, now);
}

inline net::drop_reason bfd_monitor::handle_packet(const net::rx_datagram& datagram, instant now) noexcept {
    bfd::control_packet packet;
    if (const auto reason = decode(datagram.payload, packet); reason != net::drop_reason::none) return reason;
    const session_id id = find_session(packet, datagram);
    if (!is_in_range(id)) return net::drop_reason::unknown_stream;
    session_entry& entry = sessions_[id];
    if (datagram.ttl < entry.path.min_ttl) return net::drop_reason::bad_ttl;
    const instant arrival_time = clock_->get_arrival_time(datagram, now, now);
    if (const auto reason = entry.session.authenticate_packet(datagram.payload, packet, arrival_time);
        reason != net::drop_reason::none) {
        return reason;
    }
    if (!entry.session.is_steady_state(packet)) [[unlikely]] {
        handle_session_change(id, packet, datagram, now);
        return net::drop_reason::none;
    }
    if (const duration gap = arrival_time - entry.session.get_last_rx_time(); gap > entry.max_rx_gap)
        [[unlikely]] {
        entry.max_rx_gap = gap;
        publish_status(id);
    }
    entry.session.record_rx_time(arrival_time);
    record_heartbeat(id, datagram, std::nullopt, now);
    return net::drop_reason::none;
}

[[gnu::noinline]] void bfd_monitor::handle_session_change(session_id id, const bfd::control_packet& packet,
                                                          const net::rx_datagram& datagram,
                                                          instant now) noexcept {
    bfd_session& session = sessions_[id].session;
    const bool was_up = session.is_up();
    const bool is_local_fault = was_up && is_local_fault_possible(id, now);
    if (packet.sender != session.get_remote()) sessions_[id].max_rx_gap = 0ns;
    session.receive_packet(packet, clock_->get_arrival_time(datagram, now, now), now);
    if (session.is_up()) {
        record_heartbeat(id, datagram, was_up ? std::nullopt : std::optional{packet.sender.discriminator},
                         now);
    } else if (was_up) {
        handle_session_down(id, state_reason::signalled_down, is_local_fault, now);
    } else if (packet.sender.state == bfd::state::admin_down) {
        table_->set_state(peers_[id], peer_state::left, state_reason::goodbye, now);
    }
    schedule_timer(id);
    publish_status(id);
}

// Whether a Down at `now` may be this host's fault. The session must still be Up, with its negotiated timers.
bool bfd_monitor::is_local_fault_possible(session_id id, instant now) noexcept {
    session_entry& entry = sessions_[id];
    if (is_tx_overdue(entry.session, entry.session.get_scheduled_tx_time(), now))
        entry.suppress_until = compute_suppression_deadline(entry.session, now);
    const shm::peer_record& record = table_->get_record(peers_[id]);
    const observed_instant last_rx_observed_time = record.last_rx_observed_time.get();
    const duration unobserved_time =
        (now - record.last_rx_time.get()) - (clock_->to_observed_time(now) - last_rx_observed_time);
    return now < entry.suppress_until || unobserved_time * 4 >= entry.session.get_rx_interval() ||
           clock_->has_loss_since(last_rx_observed_time);
}

void bfd_monitor::handle_session_down(session_id id, state_reason reason, bool is_local_fault,
                                      instant now) noexcept {
    session_entry& entry = sessions_[id];
    ++entry.flap_count;
    entry.last_down_diagnostic = entry.session.get_local().diagnostic;
    if (entry.session.get_remote().state == bfd::state::admin_down) {
        table_->set_state(peers_[id], peer_state::left, state_reason::goodbye, now);
    } else if (is_local_fault) {
        table_->set_state(peers_[id], peer_state::unknown, state_reason::blind, now);
        table_->arm_deadline(peers_[id],
                             entry.session.get_remote().detect_multiplier *
                                 std::max(get_slow_interval(entry.session), entry.session.get_rx_interval()));
    } else {
        table_->set_state(peers_[id], peer_state::suspect, reason, now);
    }
}

// While the session is Up, the expiry of its Detection Time gives the verdict.
void bfd_monitor::handle_timeout(const peer_table::due_peer& due_entry, instant now) noexcept {
    const session_id id = ids_[due_entry.slot];
    if (table_->get_state(peers_[id]) == peer_state::alive) {
        table_->set_state(peers_[id], peer_state::late, state_reason::overdue, now);
    } else if (!sessions_[id].session.is_up()) {
        const bool was_ever_up = table_->get_record(peers_[id]).heartbeat_count.get() > 0;
        table_->set_state(peers_[id], peer_state::suspect,
                          was_ever_up ? state_reason::timeout : state_reason::no_answer, now);
    }
}

[[gnu::flatten]] void bfd_monitor::process_timers(instant now) noexcept {
    const auto due_timers =
        pop_oldest_timers(std::span{due_timers_}.first(tx_queue_->get_low_priority_free_count()), now);
    for_each_with_prefetch(
        due_timers, [&](const timer& due_timer) { prefetch_session(due_timer.slot); },
        [&](const timer& due_timer) {
            const bfd_session& session = sessions_[due_timer.slot].session;
            // A packet that is still in the RX queue counts as received, so expiry waits for the horizon.
            if (session.get_expiry_time() <= clock_->get_horizon()) [[unlikely]]
                expire_session(due_timer.slot, now);
            if (session.get_next_tx_time() <= now) transmit_packet(due_timer.slot, now);
            // A session whose expiry waits for the horizon is due at `now`, behind the others.
            timers_.set(due_timer.slot,
                        std::min(session.get_next_tx_time(), std::max(session.get_expiry_time(), now)));
        });
}

// After a stall the oldest timers run first. There are several rounds, because Finals are always the oldest
// and must not exclude the others.
std::span<bfd_monitor::timer> bfd_monitor::pop_oldest_timers(std::span<timer> buffer, instant now) noexcept {
    std::size_t timer_count = 0;
    for (int round = 0; round < 4 && timer_count < buffer.size() && timers_.get_earliest() <= now; ++round)
        timer_count +=
            timers_.pop_due(std::min(now, timers_.get_earliest() + 500us), buffer.subspan(timer_count))
                .size();
    return buffer.first(timer_count);
}

[[gnu::noinline]] void bfd_monitor::expire_session(session_id id, instant now) noexcept {
    bfd_session& session = sessions_[id].session;
    const bool was_up = session.is_up();
    const bool is_local_fault = was_up && is_local_fault_possible(id, now);
    session.handle_detection_timeout(now);
    if (was_up) handle_session_down(id, state_reason::timeout, is_local_fault, now);
    publish_status(id);
}

[[gnu::always_inline]] inline void bfd_monitor::transmit_packet(session_id id, instant now) noexcept {
    session_entry& entry = sessions_[id];
    bfd_session& session = entry.session;
    if (is_tx_overdue(session, session.get_scheduled_tx_time(), now) && session.is_up()) [[unlikely]]
        entry.suppress_until = compute_suppression_deadline(session, now);
    const bool is_expected_by_remote =
        session.is_up() ||
        (session.get_local().state == bfd::state::admin_down && session.get_remote().discriminator != 0);
    net::tx_datagram& datagram =
        tx_queue_->add(bfd::protocol, entry.path.remote,
                       is_expected_by_remote ? net::traffic_class::stream : net::traffic_class::probe, id);
    const std::uint32_t port_index = id * geometry_.shard_count + shard_index_;
    datagram.set_source({{entry.path.local, static_cast<std::uint16_t>(bfd::first_source_port +
                                                                       port_index % bfd::source_port_count)},
                         entry.path.ifindex});
    datagram.size = session.write_packet(now, datagram.data.data());
}

bool bfd_monitor::handle_tx_completion_slow_path(const net::tx_datagram& datagram, instant now) noexcept {
    const session_id id = datagram.session_index;
    const bool is_busy = datagram.status == net::tx_status::busy;
    if (id == no_session) return is_busy && datagram.traffic == net::traffic_class::stream;
    session_entry& entry = sessions_[id];
    bfd_session& session = entry.session;
    if (datagram.traffic == net::traffic_class::stream) {
        if (session.is_up() &&
            (!is_busy || (now - session.get_last_tx_time()) * 4 >= session.get_tx_interval()))
            entry.suppress_until = compute_suppression_deadline(session, now);
        return is_busy;
    }
    if (!entry.is_in_use()) return false;
    if (is_busy) {
        // Keeping it in the TX queue while its next hop is being resolved would delay the sessions that are
        // Up.
        session.schedule_retry(now + 10ms + random_.generate_duration(40ms));
        schedule_timer(id);
    } else if (datagram.status == net::tx_status::sent && entry.sent_probe_count < max_unanswered_probes) {
        ++entry.sent_probe_count;
        if (entry.sent_probe_count < max_unanswered_probes ||
            table_->get_state(peers_[id]) != peer_state::unknown ||
            session.get_local().state == bfd::state::admin_down)
            return false;
        const bfd::authentication* const auth = session.get_settings().auth;
        const bool is_response_possible =
            session.get_remote().discriminator != 0 || (auth != nullptr && has_sequence(auth->type));
        table_->arm_deadline(peers_[id], is_response_possible ? get_stale_session_timeout(session)
                                                              : get_slow_interval(session));
    }
    return false;
}

bool bfd_monitor::announce_shutdown(instant now) noexcept {
    for (std::size_t remaining_count = net::max_burst_size;
         remaining_count > 0 && next_session_to_disable_ < high_water_mark_;
         --remaining_count, ++next_session_to_disable_) {
        session_entry& entry = sessions_[next_session_to_disable_];
        if (!entry.is_in_use()) continue;
        // No further verdict is published, so the field now holds how long to wait for the remote system.
        entry.suppress_until = entry.session.is_up() ? now + get_remote_detection_time(entry.session) : now;
        execute_command({peers_[next_session_to_disable_], bfd_action::disable}, now);
    }
    for (int remaining_count = 1024;
         remaining_count > 0 && next_session_to_confirm_ < next_session_to_disable_;
         --remaining_count, ++next_session_to_confirm_) {
        const session_entry& entry = sessions_[next_session_to_confirm_];
        const bool is_remote_still_up =
            entry.session.get_remote().state == bfd::state::up && now < entry.suppress_until;
        if (entry.is_in_use() && (entry.session.get_next_tx_time() <= now || is_remote_still_up)) break;
    }
    return next_session_to_confirm_ == high_water_mark_;
}

inline void bfd_monitor::schedule_timer(session_id id) noexcept {
    const bfd_session& session = sessions_[id].session;
    timers_.set(id, std::min(session.get_next_tx_time(), session.get_expiry_time()));
}

[[gnu::noinline]] void bfd_monitor::publish_status(session_id id) noexcept {
    const session_entry& entry = sessions_[id];
    const bfd_session& session = entry.session;
    const bfd_session::settings session_settings = session.get_settings();
    const bfd_status status{
        geometry_.to_slot(shard_index_, peers_[id]),
        table_->get_record(peers_[id]).generation.get(),
        session.get_local(),
        session.get_remote(),
        entry.path.local,
        session.get_tx_interval(),
        session.get_rx_interval(),
        session.get_detection_time(),
        entry.max_rx_gap,
        entry.flap_count,
        entry.last_down_diagnostic,
        session_settings.auth != nullptr ? session_settings.auth->type : bfd::auth_type::none,
        entry.path.is_multihop(),
        session_settings.is_passive};
    details_[id].lock.write([&] { details_[id].status.set(std::bit_cast<shm::bfd_status_words>(status)); });
}

}  // namespace systole
