#pragma once

#include <ifaddrs.h>

#include <atomic>
#include <list>
#include <memory>
#include <set>

#include "drivers/uring/socket_address.hpp"

namespace systole {

/// The node's own IP addresses, as text. A node accepts them as aliases of its name, so that a monitor can
/// watch an address range without knowing the node names.
class local_addresses {
public:
    /// The set holds `listen`, or all interface addresses if `listen` is a wildcard.
    explicit local_addresses(const net::ip_address& listen) : listen_{listen} {
        publish(listen.is_wildcard() ? list_interface_addresses() : address_set{to_text(listen)});
    }

    /// Thread-safe and lock-free. The acquire load pairs with the release store in publish().
    [[nodiscard]] bool contains(std::string_view name) const noexcept {
        return current_set_.load(std::memory_order_acquire)->contains(name);
    }

    /// Reads the interface addresses again, keeping the old set on failure. Control thread only.
    void refresh() {
        if (listen_.is_wildcard()) publish(list_interface_addresses());
    }

private:
    using address_set = std::set<std::string, std::less<>>;

    /// Poll threads read without a lock, so a set is freed only after this many replacements.
    static constexpr std::size_t max_retained_sets = 64;

    void publish(address_set addresses) {
        if (!sets_.empty() && (addresses.empty() || addresses == sets_.back())) return;
        current_set_.store(&sets_.emplace_back(std::move(addresses)), std::memory_order_release);
        if (sets_.size() > max_retained_sets) sets_.pop_front();
    }

    static address_set list_interface_addresses() {
        address_set addresses;
        ifaddrs* list_head = nullptr;
        if (getifaddrs(&list_head) < 0) return addresses;
        const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list_guard{list_head, freeifaddrs};
        for (const ifaddrs* entry = list_head; entry != nullptr; entry = entry->ifa_next) {
            const auto* const address = reinterpret_cast<const drivers::socket_address*>(entry->ifa_addr);
            if (address != nullptr &&
                (address->generic.sa_family == AF_INET || address->generic.sa_family == AF_INET6))
                addresses.insert(to_text(address->to_endpoint().address));
        }
        return addresses;
    }

    net::ip_address listen_;
    std::list<address_set> sets_;
    std::atomic<const address_set*> current_set_;
};

}  // namespace systole
