#pragma once

#include <cassert>

#include "engine/protocols/native/session.hpp"

// The sender's handshake state in the native protocol, for one monitor of one identity.
namespace systole {

/// Issues and checks the cookies with which a monitor proves that it receives at its address. It keeps no
/// state per monitor, so requests from spoofed addresses cost no memory.
class cookie_issuer {
public:
    explicit cookie_issuer(const net::mac_key& secret) noexcept : secret_{secret} {}

    [[nodiscard]] native::address_cookie issue_cookie(const net::endpoint& to,
                                                      const native::request_id& request_id,
                                                      native::microseconds now) const noexcept {
        std::array<std::uint8_t, 42> mac_input;
        net::byte_writer{mac_input.data()}.put(to.address, to.port, request_id.token, request_id.monitor,
                                               now);
        return {now, net::compute_short_mac(mac_input, secret_)};
    }

    /// A cookie expires before any subscription that it was used for, so a replayed request cannot restore
    /// one.
    [[nodiscard]] bool is_valid_cookie(const net::endpoint& from, const native::request_id& request_id,
                                       native::address_cookie cookie,
                                       native::microseconds now) const noexcept {
        return issue_cookie(from, request_id, cookie.issue_time).mac == cookie.mac &&
               now - cookie.issue_time < subscription_lifetime - 1s;
    }

private:
    net::mac_key secret_;
};

/// The parameters of a monitor's last accepted request.
struct subscriber_state {
    native::request_id request_id;
    native::microseconds cookie_issue_time{-1};
    native::microseconds interval{};
    native::microseconds busy_interval{};  // the shortest interval that pacing by work may use
    bool requests_services = false;

    /// When the monitor last changed the token, at which point it may have dropped the node's services.
    instant token_change_time;

    enum class request_kind { renewal, successor, outdated };

    /// A restarted monitor takes over its predecessor's subscription by presenting a newer cookie, which a
    /// replay of the predecessor's requests cannot do.
    [[nodiscard]] request_kind classify_request(const native::request& request) const noexcept {
        if (request.id.token == request_id.token && request.id.monitor == request_id.monitor) {
            return request.id.request_time > request_id.request_time ? request_kind::renewal
                                                                     : request_kind::outdated;
        }
        return request.cookie.issue_time > cookie_issue_time ? request_kind::successor
                                                             : request_kind::outdated;
    }

    void accept_request(const native::request& request) noexcept {
        assert(request.speedup > 0);  // checked by decode()
        const bool is_same_monitor = request.id.monitor == request_id.monitor;
        if (request.id.token != request_id.token)
            token_change_time = is_same_monitor ? request.id.request_time : instant{};
        request_id = request.id;
        cookie_issue_time = std::max(cookie_issue_time, request.cookie.issue_time);
        interval = request.interval;
        busy_interval = std::max<native::microseconds>(interval / request.speedup, min_interval);
        requests_services = request.is_service_list_requested;
    }

private:
    static constexpr auto min_interval =
        std::chrono::ceil<native::microseconds>(native::min_heartbeat_interval);
};

}  // namespace systole
