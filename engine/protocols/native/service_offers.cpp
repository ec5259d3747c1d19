#include "engine/protocols/native/service_offers.hpp"

namespace systole {
namespace {

/// The minimum time between sweeps, which lets a monitor subscribe to the previous sweep's offers.
constexpr duration sweep_backoff = 50ms;
constexpr duration retry_interval = 1s;

/// Paces the offers, because thousands at once would overflow the monitor's queue.
constexpr duration backoff_per_offer = 10us;

}  // namespace

void service_offers::continue_sweep(instant now) noexcept {
    if (!std::exchange(is_sweeping_, true)) {
        last_trigger_count_ = get_trigger_count();
        subscription_cursor_ = service_cursor_ = 0;
        has_sent_offer_ = false;
    }
    const subscription_table& table = sender_->get_table();
    backoff_deadline_ = now;
    for (int remaining_count = 256; remaining_count > 0 && tx_queue_->get_low_priority_free_count() > 0;
         --remaining_count) {
        if (subscription_cursor_ == table.get_high_water_mark()) {
            is_sweeping_ = false;
            backoff_deadline_ = now + sweep_backoff;
            retry_time_ = has_sent_offer_ ? now + retry_interval : instant::max();
            return;
        }
        if (table[subscription_cursor_].interval_us == 0 ||
            !table.get_subscriber(subscription_cursor_).requests_services ||
            service_cursor_ == services_->get_high_water_mark()) {
            ++subscription_cursor_;
            service_cursor_ = 0;
        } else if (send_offer(subscription_cursor_, service_cursor_++, now)) {
            has_sent_offer_ = true;
            backoff_deadline_ += backoff_per_offer;
        }
    }
}

bool service_offers::send_offer(subscription_index node_subscription, service_index service,
                                instant now) noexcept {
    if (!services_->should_offer(service, now)) return false;
    const subscription_table& table = sender_->get_table();
    const net::endpoint& monitor = table[node_subscription].monitor;
    const subscriber_state& subscriber = table.get_subscriber(node_subscription);
    const auto service_subscription =
        table.find(monitor, {service_table::get_identity(service), table.get_alias(node_subscription)});
    if (service_subscription && table[*service_subscription].interval_us != 0 &&
        table[*service_subscription].status != native::message_type::succeeded &&
        table.get_subscriber(*service_subscription).request_id.monitor == subscriber.request_id.monitor &&
        table.get_subscriber(*service_subscription).request_id.request_time >= subscriber.token_change_time)
        return false;
    encode(native::offer{subscriber.request_id, services_->get_name(service)},
           sender_->get_keys().get_primary_keys(),
           tx_queue_->add(native::protocol, monitor, net::traffic_class::response, 0));
    return true;
}

}  // namespace systole
