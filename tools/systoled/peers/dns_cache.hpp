#pragma once

#include <functional>
#include <unordered_map>

#include "engine/control/change_plan.hpp"
#include "tools/systoled/peers/resolver.hpp"
#include "tools/systoled/telemetry/rate_limiter.hpp"

namespace systole {

/// The current address of each host name that is in use. Control thread only.
class dns_cache {
public:
    using address_filter = std::function<bool(const net::ip_address&)>;

    /// Addresses for which `is_usable` returns false are ignored.
    explicit dns_cache(address_filter is_usable) : is_usable_{std::move(is_usable)} {}

    /// Returns the entry for `host`, which is updated for as long as any copy of the pointer exists. It does
    /// no I/O: the first lookup starts in `poll`. The cache must outlive the pointer.
    std::shared_ptr<const resolved_host> get_host(const std::string& host);

    /// Makes the next `poll` resolve every name again.
    void refresh();

    /// Starts the lookups that are waiting, and returns the entries whose address has changed. A failed
    /// lookup is logged and keeps the previous address, since a DNS failure is no evidence against a peer.
    std::vector<std::shared_ptr<const resolved_host>> poll(instant now);

private:
    struct cache_entry {
        std::weak_ptr<resolved_host> host;
        bool is_failing = false;
    };

    void start_lookups(instant now);
    void log_failure(const std::string& host, std::string_view cause, instant now);

    address_filter is_usable_;
    resolver resolver_;
    std::unordered_map<std::string, cache_entry> entries_;
    std::vector<std::string> pending_hosts_;
    rate_limiter log_limiter_{6s, 10};  // an unreachable name server fails every name at once
};

}  // namespace systole
