#pragma once

#include <fstream>
#include <string>

#include "engine/os/temporary_directory.hpp"
#include "tests/support/expect_error.hpp"
#include "tools/systoled/config/config.hpp"
#include "tools/systoled/config/key_file.hpp"

namespace systole::test {

/// A temporary directory with the configuration file "a.toml" and the cluster key file "cluster.key".
struct config_fixture : testing::Test {
    config_fixture() { create_key_file(key_path); }

    /// Loads `text` as the whole file.
    [[nodiscard]] config load_file(const std::string& text) const {
        std::ofstream{directory.get_path() / "a.toml"} << text;
        return read_config(directory.get_path() / "a.toml");
    }

    /// Loads `body` below the keys `name` and `key_file`, so that it starts on line 3.
    [[nodiscard]] config load_config(const std::string& body) const {
        return load_file("name = \"a\"\nkey_file = \"cluster.key\"\n" + body);
    }

    [[nodiscard]] std::string get_error(const std::string& body) const {
        return get_error_message([&] { return load_config(body); });
    }

    static auto has_error_at(int line, const std::string& expected_text) {
        return testing::AllOf(testing::HasSubstr("a.toml:" + std::to_string(line) + ": "),
                              testing::HasSubstr(expected_text));
    }

    os::temporary_directory directory;
    std::filesystem::path key_path = directory.get_path() / "cluster.key";
};

}  // namespace systole::test
