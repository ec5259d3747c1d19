#include "engine/protocols/native/sender.hpp"

#include <cassert>

#include "engine/detect/pacer.hpp"
#include "engine/net/name.hpp"

namespace systole {
namespace {

using native::message_type;
using net::drop_reason;

/// A notice is sent this many times, at doubling intervals, to survive a burst of loss.
constexpr std::uint8_t notice_repeat_count = 5;
constexpr duration initial_notice_interval = 1ms;
static_assert(notice_repeat_count < 1 << 4, "subscription::repeat_count has 4 bits");

/// This many adjacent subscriptions share a phase, and so the cost of a wake-up and a TX burst.
constexpr std::uint32_t tx_batch_size = 16;

}  // namespace

native_sender::native_sender(identity_table identity_settings, tx_queue& queue, const net::key_ring& keys,
                             net::random_stream random, instant now)
    : identity_settings_{std::move(identity_settings)},
      tx_queue_{&queue},
      keys_{&keys},
      random_{random},
      cookie_issuer_{random_.generate_key()},
      epoch_{identity_settings_.epoch.value_or(now - 1us)},
      phase_{static_cast<std::uint32_t>(random_.next())},
      identities_{identity_settings_.identity_count + identity_settings_.max_services},
      table_{identity_settings_.max_subscriptions, identities_.size(), random_.next()},
      schedule_{identity_settings_.max_subscriptions},
      expiry_{identity_settings_.max_subscriptions} {
    for (std::uint32_t identity = 0; identity < identity_settings_.identity_count; ++identity)
        restart_identity(identity_id{identity});
}

drop_reason native_sender::handle_request(const net::rx_datagram& datagram, instant now) noexcept {
    native::request request{};
    const native::decode_result decoded = decode_with_key_ring(datagram.payload, *keys_, request);
    if (decoded.error != drop_reason::none) return decoded.error;
    const auto identity = identity_settings_.find(request.name);
    if (!identity) return drop_reason::unknown_name;
    if (tx_queue_->get_free_count() == 0) return drop_reason::no_room;

    native::response response{message_type::challenge, request.id,
                              cookie_issuer_.issue_cookie(datagram.from, request.id, get_sender_time(now))};
    const auto send_response = [&](drop_reason reason) {
        if (request.interval == 0us) return reason;
        encode(response, *decoded.keys,
               tx_queue_->add(native::protocol, datagram.from, net::traffic_class::response,
                              static_cast<std::uint32_t>(*identity)));
        return reason;
    };
    if (!cookie_issuer_.is_valid_cookie(datagram.from, request.id, request.cookie, get_sender_time(now)))
        return send_response(drop_reason::none);

    const subscription_target target{*identity,
                                     net::hash_name(request.name.substr(0, request.name.find('/')))};
    auto index = table_.find(datagram.from, target);
    if (!index) index = table_.insert(datagram.from, target);
    // Still send the challenge, so that the monitor does not suspect a node whose table is full.
    if (!index) return send_response(drop_reason::no_room);
    const auto request_type = table_.get_subscriber(*index).classify_request(request);
    if (request_type == subscriber_state::request_kind::outdated) return drop_reason::replayed;
    if (request_type == subscriber_state::request_kind::successor ||
        table_[*index].status == message_type::succeeded)
        end_stream(*index);
    apply_subscription(*index, request, *decoded.keys, now);

    const subscription& stream = table_[*index];
    response.type = message_type::grant;
    response.status = stream.status;
    response.sequence = stream.sequence;
    response.interval = get_announced_interval(stream);
    response.send_time = get_sender_time(now) - 1us;  // so that a heartbeat sent in this step is newer
    response.incarnation = stream.incarnation;
    return send_response(drop_reason::none);
}

void native_sender::apply_subscription(subscription_index index, const native::request& request,
                                       const net::key_set& keys, instant now) noexcept {
    table_.get_subscriber(index).accept_request(request);
    // An ended subscription also keeps its entry this long, so that a replayed request cannot restart it.
    expiry_.set(index, now + subscription_lifetime);
    if (request.interval == 0us) return end_stream(index);

    subscription& stream = table_[index];
    const identity_state& identity = get_identity_state(stream.identity);
    const native::stream_key key =
        ciphers_.derive_stream_key(keys, request.id.token, request.id.monitor, identity.incarnation);
    stream.mac_state = key.state;
    stream.cipher = static_cast<std::uint8_t>(key.cipher);
    stream.token = request.id.token;
    stream.incarnation = identity.incarnation;
    stream.status = identity.status;
    service_request_count_ += request.is_service_list_requested;

    // A shorter interval applies at once. A longer one is reached gradually, because otherwise the loss of
    // the heartbeat that announces it would cause a false suspicion.
    const auto requested_interval_us = static_cast<std::uint32_t>(request.interval.count());
    if (stream.interval_us == 0 || requested_interval_us < stream.interval_us) {
        stream.interval_us = requested_interval_us;
        schedule_.set_if_earlier(index, compute_next_tx_time(index, now));
    }
    stream.is_ramping = request.speedup > 1 || stream.interval_us != requested_interval_us;
    // A final status needs no further messages: the monitor repeats its request until a grant reports it.
    if (native::is_final(stream.status) && stream.repeat_count == 0) schedule_.clear(index);
}

void native_sender::ramp_interval(subscription_index index) noexcept {
    subscription& stream = table_[index];
    const subscriber_state& subscriber = table_.get_subscriber(index);
    std::uint32_t work_delta = 0;
    if (const shm::counter* const counter = get_identity_state(stream.identity).work_counter) {
        const auto count = static_cast<std::uint32_t>(counter->get());
        work_delta = count - std::exchange(table_.get_last_work_count(index), count);
    }
    const duration gap = detect::pacer::compute_next_gap(stream.get_interval(), work_delta,
                                                         subscriber.busy_interval, subscriber.interval);
    stream.interval_us = static_cast<std::uint32_t>(gap / 1us);
    stream.is_ramping = subscriber.busy_interval < subscriber.interval || gap < subscriber.interval;
}

void native_sender::end_stream(subscription_index index) noexcept {
    table_[index].interval_us = 0;
    set_repeat_count(table_[index], 0);
    schedule_.clear(index);
}

// Multiples of the golden ratio spread any number of phases evenly over the interval, so monitors that
// subscribe at the same time are served at different times.
instant native_sender::compute_next_tx_time(subscription_index index, instant now) const noexcept {
    const duration interval = table_[index].get_interval();
    assert(interval > 0ns);
    const std::uint32_t fraction = phase_ + index / tx_batch_size * 0x9e37'79b9U;
    const duration phase = from_real(to_real(interval) * fraction * 0x1p-32);
    return now + interval - (now.time_since_epoch() + phase) % interval;
}

void native_sender::send_due_messages(instant now) noexcept {
    for (const auto& expired_entry : expiry_.pop_due(now, due_entries_)) {
        end_stream(expired_entry.slot);
        table_.erase(expired_entry.slot);
    }

    const auto due_entries =
        schedule_.pop_due(now, std::span{due_entries_}.first(tx_queue_->get_low_priority_free_count()));
    for (const auto& due_entry : due_entries) prefetch_line(&table_[due_entry.slot]);
    const native::microseconds send_time = get_sender_time(now);
    for (const auto [index, scheduled_time] : due_entries) {
        subscription& stream = table_[index];
        const duration interval = stream.get_interval();
        assert(interval > 0ns);  // an ended stream is never scheduled
        if (stream.is_ramping) [[unlikely]]
            ramp_interval(index);
        // After a stall, skip the missed periods instead of sending them in a burst.
        const std::int64_t period_count =
            now - scheduled_time < interval ? 1 : 1 + (now - scheduled_time) / interval;
        stream.sequence += static_cast<std::uint32_t>(period_count);
        const native::stream_message message{stream.token,    stream.status,
                                             stream.sequence, get_announced_interval(stream),
                                             send_time,       stream.incarnation};
        message.encode(tx_queue_->add(native::protocol, stream.monitor, net::traffic_class::stream,
                                      static_cast<std::uint32_t>(stream.identity)));

        instant next_tx_time = scheduled_time + (period_count - 1) * interval + stream.get_interval();
        if (stream.repeat_count > 0) [[unlikely]] {
            const duration gap = initial_notice_interval * (1 << (notice_repeat_count - stream.repeat_count));
            set_repeat_count(stream, stream.repeat_count - 1);
            next_tx_time = stream.repeat_count > 0 ? std::min(next_tx_time, now + gap)
                                                   : compute_next_tx_time(index, now);
            if (stream.repeat_count == 0 && stream.status == message_type::succeeded) {
                end_stream(index);
                continue;
            }
        }
        schedule_.set(index, next_tx_time);
    }
    // MACs take a second pass: loading a message directly after writing it would wait for its stores.
    const auto datagrams = tx_queue_->get_pending().last(due_entries.size());
    native::mac_batch macs;
    for (std::size_t batch_index = 0; batch_index < due_entries.size(); ++batch_index)
        macs.set(batch_index, table_[due_entries[batch_index].slot].get_key(),
                 native::stream_message::read_authenticated_block(datagrams[batch_index].get_payload()));
    macs.compute_macs(ciphers_, due_entries.size());
    for (std::size_t batch_index = 0; batch_index < due_entries.size(); ++batch_index)
        native::stream_message::write_mac(datagrams[batch_index], macs[batch_index]);
}

void native_sender::announce_status(identity_id identity, message_type status, instant now) noexcept {
    assert(native::is_stream_type(status));
    get_identity_state(identity).status = status;
    table_.for_each_subscription(identity, [&](subscription_index index) {
        subscription& stream = table_[index];
        if (stream.interval_us == 0 || stream.status == message_type::succeeded) return;
        stream.status = status;
        set_repeat_count(stream, status == message_type::heartbeat ? 0 : notice_repeat_count);
        schedule_.set(index, now);
    });
}

void native_sender::announce_shutdown(identity_id identity, duration grace, instant now) noexcept {
    if (get_identity_state(identity).status != message_type::heartbeat) return;
    if (grace > 0ns) set_grace(grace);
    announce_status(identity, grace > 0ns ? message_type::grace : message_type::goodbye, now);
}

void native_sender::replace_incarnation(identity_id identity, native::incarnation_id incarnation,
                                        instant now) noexcept {
    announce_status(identity, message_type::succeeded, now);
    get_identity_state(identity) = {incarnation, message_type::heartbeat};
}

void native_sender::restart_identity(identity_id identity) noexcept {
    get_identity_state(identity) = {native::incarnation_id{random_.next()}, message_type::heartbeat};
    table_.for_each_subscription(identity, [&](subscription_index index) { end_stream(index); });
}

void native_sender::set_repeat_count(subscription& stream, std::uint8_t repeat_count) noexcept {
    assert(repeat_count <= notice_repeat_count && (stream.repeat_count == 0 || repeating_stream_count_ > 0));
    if (stream.repeat_count > 0) --repeating_stream_count_;
    if (repeat_count > 0) ++repeating_stream_count_;
    stream.repeat_count = repeat_count;
}

}  // namespace systole
