#include "tools/systoled/peers/peer_list.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "engine/os/temporary_directory.hpp"
#include "tests/support/expect_error.hpp"

namespace systole {
namespace {

/// Formats each entry of the list `contents` as "LINE:NAME=ADDRESS ".
std::string format_entries(const std::string& contents) {
    const os::temporary_directory directory;
    std::ofstream{directory.get_path() / "hosts", std::ios::binary} << contents;
    std::string result;
    read_peer_list(directory.get_path() / "hosts", [&](const peer_list_entry& entry) {
        result += fmt::format("{}:{}={} ", entry.line, entry.name, entry.address);
    });
    return result;
}

TEST(peer_list, quoted_cell_may_contain_a_line_break) {
    const std::string contents =
        "name,address,notes,port\na,192.0.2.1,\"moved\r\nfrom,rack7\",7400\nb,192.0.2.2\n";
    EXPECT_EQ(format_entries(contents), "2:a=192.0.2.1:7400 4:b=192.0.2.2 ");
    EXPECT_THAT(test::get_error_message([&] { format_entries(contents + "c,,\"d\ne\"\n"); }),
                testing::HasSubstr("hosts:5: the row lacks"));
}

TEST(peer_list, quoted_cell_of_an_ignored_column_may_contain_a_hash_or_a_separator) {
    EXPECT_EQ(format_entries("name,address,\"Rack #\",port\na,192.0.2.1,\"rack #7\",7400 # main\n"),
              "2:a=192.0.2.1:7400 ");
    EXPECT_EQ(format_entries("name\tnotes\taddress\na\t\"left, top\"\t192.0.2.1\n"), "2:a=192.0.2.1 ");
}

TEST(peer_list, title_may_end_in_a_hash) {
    EXPECT_EQ(format_entries("\"Node #\",name,address,\"Port #\"\n1,a,192.0.2.1,7400\n"),
              "2:a=192.0.2.1:7400 ");
}

TEST(peer_list, comment_may_be_quoted) {
    EXPECT_EQ(format_entries(
                  "\"# name,address\"\n\"#a\",\"192.0.2.1\"\nb,\"192.0.2.2 # c\"\nd,192.0.2.3,\"# e, f\"\n"),
              "3:b=192.0.2.2 4:d=192.0.2.3 ");
    EXPECT_EQ(format_entries("rack,name,address\n\"#7\",a,192.0.2.1\n8,b,192.0.2.2\n"), "3:b=192.0.2.2 ");
}

TEST(peer_list, accepts_invalid_quotes_and_mixed_separators) {
    EXPECT_EQ(format_entries("a \"192.0.2.1\":9\nb,\"192.0.2.2\nc;\u00a0\"192.0.2.3\"\n"),
              "1:a=192.0.2.1:9 2:b=192.0.2.2 3:c=192.0.2.3 ");
}

TEST(peer_list, has_no_line_length_limit) {
    EXPECT_EQ(format_entries("name,notes,address\na,\"" + std::string(100'000, 'x') + "\",192.0.2.1\n"),
              "2:a=192.0.2.1 ");
}

}  // namespace
}  // namespace systole
