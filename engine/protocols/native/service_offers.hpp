#pragma once

#include "engine/protocols/native/service_table.hpp"

namespace systole {

/// Offers each service to the monitors that requested all services and have not subscribed to it. The
/// subscription is the acknowledgement, so loss and restarts at either end need no further state.
///
/// A sweep over subscriptions and services starts after a registration or a request for the service list,
/// and is repeated while it sends any offer. Poll thread only.
class service_offers {
public:
    service_offers(const service_table& services, const native_sender& sender, tx_queue& queue) noexcept
        : services_{&services}, sender_{&sender}, tx_queue_{&queue} {}

    /// Starts or continues a sweep if one is due. The work per call is bounded.
    void step(instant now) noexcept {
        if (get_next_deadline() <= now) [[unlikely]]
            continue_sweep(now);
    }

    [[nodiscard]] instant get_next_deadline() const noexcept {
        return is_sweeping_ || get_trigger_count() != last_trigger_count_ ? backoff_deadline_ : retry_time_;
    }

private:
    [[nodiscard]] std::uint64_t get_trigger_count() const noexcept {
        return services_->get_registration_count() + sender_->get_service_request_count();
    }
    void continue_sweep(instant now) noexcept;
    bool send_offer(subscription_index node_subscription, service_index service, instant now) noexcept;

    const service_table* services_;
    const native_sender* sender_;
    tx_queue* tx_queue_;
    std::uint64_t last_trigger_count_ = 0;
    bool is_sweeping_ = false;
    bool has_sent_offer_ = false;
    subscription_index subscription_cursor_ = 0;
    service_index service_cursor_ = 0;
    instant backoff_deadline_;
    instant retry_time_ = instant::max();
};

}  // namespace systole
