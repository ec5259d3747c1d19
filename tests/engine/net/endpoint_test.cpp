#include "engine/net/endpoint.hpp"

#include <gtest/gtest.h>

#include <stdexcept>

namespace systole::net {
namespace {

TEST(endpoint, reads_and_prints_both_families) {
    for (const char* text : {"192.0.2.1:80", "[2001:db8::1]:7380", "0.0.0.0:1", "[::]:65535"})
        EXPECT_EQ(to_text(parse_endpoint(text)), text);
    EXPECT_EQ(parse_endpoint("2001:db8::1"), parse_endpoint("[2001:db8::1]:7380"));
    for (const char* text :
         {"", "db1:80", "192.0.2.1:0", "192.0.2.1:65536", "192.0.2.1:", "192.0.2:80", "[::1]:x"}) {
        EXPECT_THROW(parse_endpoint(text), std::invalid_argument) << text;
    }
}

TEST(endpoint, counts_a_prefix_within_its_family) {
    EXPECT_TRUE(parse_address("198.18.0.1").has_same_prefix(parse_address("198.19.9.9"), 15));
    EXPECT_FALSE(parse_address("198.18.0.1").has_same_prefix(parse_address("198.19.9.9"), 16));
    EXPECT_FALSE(parse_address("198.18.0.1").has_same_prefix(parse_address("2001:db8::1"), 0));
    EXPECT_FALSE(parse_address("2001:db8::1").has_same_prefix(parse_address("2001:db8::"), 128));
}

}  // namespace
}  // namespace systole::net
