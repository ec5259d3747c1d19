#include "engine/net/name.hpp"

#include <gtest/gtest.h>

#include <string>

namespace systole::net {
namespace {

TEST(name, is_safe_in_paths_and_terminals) {
    for (const char* name : {"b", "db-1.example.org", "b/postgres@15"})
        EXPECT_TRUE(is_peer_name(name)) << name;
    for (const char* name : {"", "..", "-b", "a b", "a/", "/a", "a/b/c", "a/../b", "a\"", "a\x1b[0m", "é"})
        EXPECT_FALSE(is_peer_name(name)) << name;
    EXPECT_FALSE(is_peer_name(std::string(80, 'x')));
}

}  // namespace
}  // namespace systole::net
