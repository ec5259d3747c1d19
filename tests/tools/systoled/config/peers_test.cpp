#include <fmt/core.h>
#include <gmock/gmock.h>

#include <fstream>

#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct fleet : test::config_fixture {
    /// Returns "NAME HOSTADDRESS" for each peer, or the error message as the only element.
    [[nodiscard]] std::vector<std::string> load_peers(const std::string& body) const {
        std::vector<std::string> result;
        try {
            for (const peer_settings& peer : load_config(body).peers)
                result.push_back(fmt::format("{} {}{}", peer.name, peer.host, to_text(peer.address)));
        } catch (const config_error& error) {
            result.emplace_back(error.what());
        }
        return result;
    }

    [[nodiscard]] std::vector<std::string> load_list(const std::string& text) const {
        std::ofstream{directory.get_path() / "hosts", std::ios::binary} << text;
        return load_peers("[[fleet]]\nfile = \"hosts\"\n");
    }

    [[nodiscard]] std::vector<std::string> load_range(const std::string& range,
                                                      const std::string& extra_toml = "") const {
        return load_peers("[[fleet]]\nrange = \"" + range + "\"\n" + extra_toml);
    }
};

TEST_F(fleet, list_accepts_all_delimiters_and_line_endings) {
    for (const char* const text : {
             "a1 192.0.2.1\nb2 192.0.2.2:9\n",
             "\ufeffa1,192.0.2.1\r\n\r\nb2 , 192.0.2.2:9",
             "# all of them\ra1\t192.0.2.1\r  b2   192.0.2.2:9  # the other\r",
             "Our servers\n\n\"Name\";\"ADDRESS\";\n\"a1\";\"192.0.2.1\";\n;;\n\"b2\";\"192.0.2.2:9\";\n",
             "IP,Rack,Hostname,Port\n192.0.2.1,\"left, top\",a1,\n192.0.2.2,,b2,9\n",
             "name\tnote\taddress\na1\t\t192.0.2.1\nb2\tnew one\t192.0.2.2:9\n",
         }) {
        EXPECT_THAT(load_list(text), ElementsAre("a1 192.0.2.1:7380", "b2 192.0.2.2:9")) << text;
    }
    EXPECT_THAT(load_list("192.0.2.1\ndb.example\n"),
                ElementsAre("192.0.2.1 192.0.2.1:7380", "db.example db.example0.0.0.0:7380"));
    EXPECT_THAT(load_list("ip 192.0.2.1\nhost 192.0.2.2\n"),
                ElementsAre("ip 192.0.2.1:7380", "host 192.0.2.2:7380"));
    EXPECT_THAT(load_list("# none"), ElementsAre());
}

TEST_F(fleet, invalid_list_reports_line_and_reason) {
    for (const auto& [text, expected_message] : std::vector<std::pair<std::string, std::string>>{
             {"a 192.0.2.1\n\nb 192.0.2.300\n", "hosts:3: \"192.0.2.300\" is not an IP address"},
             {"a 192.0.2.1\na 192.0.2.2\n", "hosts:2: duplicate peer \"a\", first named on line 1"},
             {"\n", "hosts:1: the file is empty"},
             {"a 192.0.2.1\nb\n", "hosts:2: each row must be"},
             {"All our servers\na 192.0.2.1\n", "hosts:1: each row must be"},
             {"Our servers\na 192.0.2.1\n", "hosts:1: this may be a title"},
             {"192.0.2.1 a\n", "hosts:1: the name comes first"},
             {"a 192.0.2.1\nname address\n", "hosts:1: this row is above the header on line 2"},
             {"name,address\na,\n", "hosts:2: the row lacks"},
             {"a\x1b[0m 192.0.2.1\n", R"(hosts:1: "a\x1b[0m" is not a valid name)"},
             {"a 2001:db8::1\n", "hosts:1: [2001:db8::1]:7380 cannot be reached"},
             {std::string{"\xff\xfe"
                          "a\0",
                          4},
              "hosts:1: this is UTF-16"},
         }) {
        EXPECT_THAT(load_list(text), ElementsAre(HasSubstr(expected_message)));
    }
    EXPECT_THAT(load_peers("[[fleet]]\nfile = \"absent\"\n"),
                ElementsAre(HasSubstr("a.toml:4: cannot read")));
}

TEST_F(fleet, range_excludes_network_and_broadcast_addresses) {
    EXPECT_THAT(load_range("192.0.2.4/30"),
                ElementsAre("192.0.2.5 192.0.2.5:7380", "192.0.2.6 192.0.2.6:7380"));
    EXPECT_EQ(load_range("192.0.2.4/31").size(), 2);
    EXPECT_THAT(load_range("192.0.2.255 - 192.0.3.0", "name = \"w{n}\"\nfirst_number = 9\nport = 7"),
                ElementsAre("w9 192.0.2.255:7", "w10 192.0.3.0:7"));
    EXPECT_THAT(load_range("2001:db8::/126", "[io]\nlisten = \"[::]:7380\"").back(),
                "2001:db8::3 [2001:db8::3]:7380");
}

TEST_F(fleet, invalid_range_is_rejected) {
    for (const auto& [range, expected_message] : std::vector<std::pair<std::string, std::string>>{
             {"2001:db8::/32", "at most 4000000 peers"},
             {"192.0.2.7/24", "the network address is 192.0.2.0"},
             {"192.0.2.9-192.0.2.1", "must end at or after its start"},
             {"192.0.2.0/33", "from 1 to 32"},
             {"192.0.2.1", "write a range like"},
         }) {
        EXPECT_THAT(load_range(range),
                    ElementsAre(testing::AllOf(HasSubstr("a.toml:4: "), HasSubstr(expected_message))));
    }
    EXPECT_THAT(load_range("192.0.2.0/30", "name = \"web\""),
                ElementsAre(HasSubstr("duplicate peer \"web\"")));
}

}  // namespace
}  // namespace systole
