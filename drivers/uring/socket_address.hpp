#pragma once

#include <netinet/in.h>

#include <cassert>

#include "engine/net/endpoint.hpp"

namespace systole::drivers {

/// A sockaddr of either address family.
union socket_address {
    sockaddr generic;
    sockaddr_in v4;
    sockaddr_in6 v6;

    /// `family` is that of the socket. With AF_INET6, an IPv4 address is in its IPv4-mapped form.
    static socket_address from_endpoint(const net::endpoint& endpoint, int family) noexcept {
        assert(family == AF_INET || family == AF_INET6);
        if (family == AF_INET) return {.v4 = {AF_INET, htons(endpoint.port), {endpoint.address.get_v4()}}};
        return {.v6 = {AF_INET6, htons(endpoint.port), 0, std::bit_cast<in6_addr>(endpoint.address)}};
    }

    [[nodiscard]] socklen_t size() const noexcept {
        return generic.sa_family == AF_INET ? sizeof v4 : sizeof v6;
    }

    [[nodiscard]] net::endpoint to_endpoint() const noexcept {
        if (generic.sa_family == AF_INET)
            return {net::ip_address::from_v4(v4.sin_addr.s_addr), ntohs(v4.sin_port)};
        return {std::bit_cast<net::ip_address>(v6.sin6_addr), ntohs(v6.sin6_port)};
    }
};

inline int get_address_family(const net::ip_address& address) noexcept {
    return address.is_v4() ? AF_INET : AF_INET6;
}

inline net::ip_address get_wildcard_address(int family) noexcept {
    return family == AF_INET ? net::ip_address::from_v4(0) : net::ip_address{};
}

}  // namespace systole::drivers
