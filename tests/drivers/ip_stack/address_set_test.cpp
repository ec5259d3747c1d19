#include "drivers/ip_stack/address_set.hpp"

#include <gtest/gtest.h>

#include <set>

#include <rapidcheck/gtest.h>

namespace systole::drivers {
namespace {

RC_GTEST_PROP(address_set, contains_only_the_inserted_addresses, (const std::set<std::uint8_t>& hosts)) {
    const auto make_address = [](const char* network, int host) {
        return net::parse_address(network + std::to_string(host));
    };
    address_set addresses;
    for (const int host : hosts) addresses.insert(make_address("192.0.2.", host));
    for (int host = 0; host < 256; ++host) {
        RC_ASSERT(addresses.contains(make_address("192.0.2.", host)) == hosts.contains(host));
        RC_ASSERT(!addresses.contains(make_address("192.0.3.", host)) &&
                  !addresses.contains(make_address("::192.0.2.", host)));
    }
}

}  // namespace
}  // namespace systole::drivers
