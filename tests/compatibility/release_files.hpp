#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/group/name_list.hpp"
#include "engine/net/keys.hpp"

// Access to the files that release 0.1 wrote. See README.md in this directory.
namespace systole::compatibility_test {

/// Relative to the source root, which is the working directory of the tests.
inline constexpr std::string_view release_directory = "tests/compatibility/release-0.1";

inline std::filesystem::path get_release_path(std::string_view file_name) {
    return std::filesystem::path{release_directory} / file_name;
}

/// Returns the contents of `file_name`. Throws std::runtime_error if it cannot be opened.
inline std::string read_release_file(std::string_view file_name) {
    std::ifstream stream{get_release_path(file_name), std::ios::binary};
    if (!stream) throw std::runtime_error{"cannot open " + get_release_path(file_name).string()};
    return {std::istreambuf_iterator<char>{stream}, {}};
}

/// Returns key 1 or 2 of test-only.key. Key 1 authenticates all the wire messages.
inline net::cluster_key make_test_key(int key_number) {
    net::cluster_key key{};
    std::ranges::copy("systole test key " + std::to_string(key_number) + ", not a secret", key.begin());
    return key;
}

using verdict_entries = std::vector<std::pair<std::string, group::verdict>>;

inline verdict_entries list_entries(const group::name_list& names) {
    verdict_entries entries;
    names.for_each([&](std::string_view name, group::verdict value) { entries.emplace_back(name, value); });
    return entries;
}

}  // namespace systole::compatibility_test
