#include "tools/systoled/config/config.hpp"

#include <fstream>

#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole {
namespace {

struct configuration : test::config_fixture {
    std::string peer_table = "[[peer]]\nname = \"b\"\naddress = \"198.18.0.2\"\n";
};

TEST_F(configuration, needs_only_a_name_and_a_key) {
    const config settings = load_config("");
    EXPECT_EQ(settings.keys, read_key_file(key_path));
    EXPECT_EQ(to_text(settings.io.listen), "0.0.0.0:7380");
    EXPECT_TRUE(settings.io.cores.empty() && settings.io.get_driver_name() == "uring");
    EXPECT_EQ(load_file("name = \"a\"\ninsecure = true").keys.size(), 0);
}

TEST_F(configuration, a_peer_overrides_the_defaults) {
    const config settings =
        load_config("[defaults]\ninterval = \"10ms\"\ndetector = \"phi\"\n" + peer_table +
                    "[[peer]]\nname = \"c\"\naddress = \"198.18.0.3:9\"\ninterval = \"1s\"\n");
    EXPECT_TRUE(settings.peers[0].interval == 10ms && settings.peers[1].interval == 1s &&
                settings.peers[1].detector == "phi");
}

TEST_F(configuration, accepts_byte_order_mark_and_crlf) {
    const auto original_keys = read_key_file(key_path);
    std::string digits;
    std::ifstream{key_path} >> digits;
    std::ofstream{key_path} << "\xef\xbb\xbf" << digits << "\r\n\r\n";
    EXPECT_EQ(load_file("\xef\xbb\xbfname = \"a\"\r\n\r\nkey_file = \"cluster.key\"\r\n").keys,
              original_keys);
}

TEST_F(configuration, errors_name_the_line_and_the_fix) {
    const std::string dpdk = "[io]\ndriver = \"dpdk\"\nlisten = \"192.0.2.1\"\n";
    EXPECT_THAT(get_error("[defaults]\nintervall = \"1s\""), has_error_at(4, "use interval, detector"));
    EXPECT_THAT(get_error("[defaults]\ninterval = 10"), has_error_at(4, "interval = \"10ms\""));
    EXPECT_THAT(get_error("[defaults]\ninterval = \"10\""), has_error_at(4, "no unit"));
    EXPECT_THAT(get_error("[defaults]\ninterval = 10ms"), has_error_at(4, "in quotes"));
    EXPECT_THAT(get_error("[defaults]\ninterval = \"0s\""), has_error_at(4, "from 10us to 10min"));
    EXPECT_THAT(get_error("[defaults]\ndetector = \"phi:window=x\""), has_error_at(4, "window"));
    EXPECT_THAT(get_error(peer_table + peer_table), has_error_at(7, "first named on line 4"));
    EXPECT_THAT(get_error("[peer]\nname = \"b\""), has_error_at(3, "[[peer]]"));
    EXPECT_THAT(get_error("[[peer]]\nname = \"b\""), has_error_at(3, "has no `address`"));
    EXPECT_THAT(get_error("[[peer]]\nname = \"b\\u001b\"\n"),
                has_error_at(4, "\"b\\x1b\" is not a valid name"));
    EXPECT_THAT(get_error("[[peer]]\nname = \"b\"\naddress = \"::1\""), has_error_at(5, "[::]:7380"));
    EXPECT_THAT(get_error("[io]\ncores = [4096]"), has_error_at(4, "no core 4096"));
    EXPECT_THAT(get_error("[io]\ndriver = \"xdp\""), has_error_at(4, "\"uring\" or \"dpdk\""));
    EXPECT_THAT(get_error(dpdk), has_error_at(4, "[io.dpdk]"));
    EXPECT_THAT(get_error(dpdk + "[io.dpdk]\ndevice = \"x\"\n" + peer_table), has_error_at(10, "`gateway`"));
    EXPECT_THAT(get_error("[io]\ncores = [0, 0]"), has_error_at(4, "listed twice"));
    for (const char* line :
         {"vlan = 4095", "prefix_length = 33", "gateway = \"fe80::1\"", "eal_args = \"-v\""})
        EXPECT_THAT(get_error(dpdk + "[io.dpdk]\ndevice = \"x\"\n" + line),
                    has_error_at(8, std::string{line, 4}.c_str()));
    EXPECT_THAT(test::get_error_message([&] { return load_file("name = \"a\""); }),
                has_error_at(1, "systole keygen"));

    permissions(key_path, std::filesystem::perms::others_read, std::filesystem::perm_options::add);
    EXPECT_THAT(get_error(""), has_error_at(2, "chmod 600"));
    permissions(key_path, std::filesystem::perms::owner_all);
    std::ofstream{key_path} << "abcd";
    EXPECT_THAT(get_error(""), has_error_at(2, "64 hexadecimal digits"));
}

}  // namespace
}  // namespace systole
