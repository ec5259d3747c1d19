#include "tools/systoled/peers/dns_cache.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <system_error>

namespace systole {

std::shared_ptr<const resolved_host> dns_cache::get_host(const std::string& host) {
    if (const auto position = entries_.find(host); position != entries_.end())
        return position->second.host.lock();
    const std::shared_ptr<resolved_host> entry{new resolved_host{host},
                                               [this](const resolved_host* unused_host) {
                                                   resolver_.remove_host(unused_host->name);
                                                   entries_.erase(unused_host->name);
                                                   delete unused_host;
                                               }};
    entries_.emplace(host, cache_entry{entry});
    pending_hosts_.push_back(host);
    return entry;
}

void dns_cache::refresh() {
    pending_hosts_.clear();
    for (const auto& [host, entry] : entries_) pending_hosts_.push_back(host);
}

void dns_cache::start_lookups(instant now) {
    std::size_t started_count = 0;
    try {
        for (; started_count < pending_hosts_.size(); ++started_count) {
            if (entries_.contains(pending_hosts_[started_count]))
                resolver_.add_host(pending_hosts_[started_count]);
        }
    } catch (const std::system_error& error) {
        log_failure(pending_hosts_[started_count], error.what(), now);  // the next poll tries again
    }
    pending_hosts_ = {pending_hosts_.begin() + static_cast<std::ptrdiff_t>(started_count),
                      pending_hosts_.end()};
}

std::vector<std::shared_ptr<const resolved_host>> dns_cache::poll(instant now) {
    start_lookups(now);
    std::vector<std::shared_ptr<const resolved_host>> changed_hosts;
    for (resolver::lookup_result& result : resolver_.take_results()) {
        const auto position = entries_.find(result.host);
        if (position == entries_.end()) continue;
        cache_entry& entry = position->second;
        std::erase_if(result.addresses, std::not_fn(is_usable_));
        if (!std::exchange(entry.is_failing, result.addresses.empty()) && entry.is_failing)
            log_failure(result.host,
                        result.error_message.empty() ? "it has no address that `listen` can reach"
                                                     : result.error_message,
                        now);
        const auto host = entry.host.lock();
        if (entry.is_failing || std::ranges::count(result.addresses, host->address) > 0) continue;
        host->address = result.addresses.front();
        changed_hosts.push_back(host);
    }
    return changed_hosts;
}

void dns_cache::log_failure(const std::string& host, std::string_view cause, instant now) {
    if (!log_limiter_.try_acquire(now)) return;
    spdlog::warn("cannot resolve {}: {}{}", host, cause,
                 log_limiter_.can_acquire(now) ? "" : "; further failures may not be logged");
}

}  // namespace systole
