#include "tools/systoled/peers/resolver.hpp"

#include <gmock/gmock.h>
#include <netdb.h>

#include <atomic>
#include <optional>
#include <thread>

namespace {

std::atomic<bool> is_slow_lookup_blocked = false;
std::atomic<int> active_slow_lookup_count = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int __real_getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**);

// The linker substitutes this for getaddrinfo(). It resolves only numeric hosts, so no query leaves the
// process.
extern "C" int __wrap_getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                                  addrinfo** result) {
    if (std::string_view{host} == "slow.invalid") {
        ++active_slow_lookup_count;
        is_slow_lookup_blocked.wait(true);
        --active_slow_lookup_count;
    }
    addrinfo numeric_hints = *hints;
    numeric_hints.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, service, &numeric_hints, result);
}
// NOLINTEND(readability-identifier-naming)

namespace systole {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

class resolver_test : public testing::Test {
protected:
    void TearDown() override { finish_slow_lookup(); }

    static void wait_until(const auto& condition) {
        for (const instant deadline = monotonic_now() + 10s; !condition(); std::this_thread::sleep_for(1ms))
            if (monotonic_now() > deadline) throw std::runtime_error{"condition not met within 10 s"};
    }

    static std::vector<resolver::lookup_result> wait_for_results(resolver& source, std::size_t min_count) {
        std::vector<resolver::lookup_result> results;
        wait_until([&] {
            std::ranges::move(source.take_results(), std::back_inserter(results));
            return results.size() >= min_count;
        });
        return results;
    }

    static void start_slow_lookup(resolver& target) {
        is_slow_lookup_blocked = true;
        target.add_host("slow.invalid");
        wait_until([] { return active_slow_lookup_count == 1; });
    }

    static void finish_slow_lookup() {
        is_slow_lookup_blocked = false;
        is_slow_lookup_blocked.notify_all();
        wait_until([] { return active_slow_lookup_count == 0; });
    }

    static auto has_host(const std::string& host) { return Field(&resolver::lookup_result::host, host); }
};

TEST_F(resolver_test, returns_addresses_of_both_families) {
    resolver host_resolver;
    for (const std::string host : {"192.0.2.1", "2001:db8::1"}) {
        host_resolver.add_host(host);
        const auto results = wait_for_results(host_resolver, 1);
        ASSERT_THAT(results, ElementsAre(has_host(host)));
        EXPECT_THAT(results[0].addresses, ElementsAre(net::parse_address(host)));
        EXPECT_EQ(results[0].error_message, "");
    }
}

TEST_F(resolver_test, repeats_a_successful_lookup_at_the_refresh_interval) {
    resolver host_resolver{1ms, 1h};
    host_resolver.add_host("192.0.2.1");
    EXPECT_THAT(wait_for_results(host_resolver, 3), Each(has_host("192.0.2.1")));
}

TEST_F(resolver_test, repeats_a_failed_lookup_at_the_retry_interval) {
    resolver host_resolver{1h, 1ms};
    host_resolver.add_host("missing.invalid");
    for (const resolver::lookup_result& result : wait_for_results(host_resolver, 3)) {
        EXPECT_THAT(result.addresses, IsEmpty());
        EXPECT_NE(result.error_message, "");
    }
}

TEST_F(resolver_test, adding_a_host_again_repeats_the_lookup_immediately) {
    resolver host_resolver{1h, 1h};
    for (int round = 0; round < 3; ++round) {
        host_resolver.add_host("192.0.2.1");
        EXPECT_EQ(wait_for_results(host_resolver, 1).size(), 1U);
    }
}

TEST_F(resolver_test, a_slow_lookup_does_not_delay_other_hosts) {
    resolver host_resolver{1ms, 1ms};
    start_slow_lookup(host_resolver);
    host_resolver.add_host("192.0.2.1");
    EXPECT_THAT(wait_for_results(host_resolver, 3), Each(has_host("192.0.2.1")));
}

TEST_F(resolver_test, discards_the_result_for_a_removed_host) {
    resolver host_resolver{1ms, 1ms};
    start_slow_lookup(host_resolver);
    host_resolver.remove_host("slow.invalid");
    finish_slow_lookup();
    host_resolver.add_host("192.0.2.1");
    EXPECT_THAT(wait_for_results(host_resolver, 3), Each(has_host("192.0.2.1")));
}

TEST_F(resolver_test, destruction_does_not_wait_for_a_lookup) {
    std::optional<resolver> host_resolver{std::in_place};
    start_slow_lookup(*host_resolver);
    host_resolver.reset();
    EXPECT_EQ(active_slow_lookup_count, 1);
}

}  // namespace
}  // namespace systole
