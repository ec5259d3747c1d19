#include <fstream>

#include "tests/engine/protocols/bfd/packets.hpp"
#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole::test {
namespace {

struct bfd_config : test::config_fixture {
    /// `extra_toml` starts on line 5 of the result.
    static std::string make_peer_toml(const std::string& extra_toml = "",
                                      const std::string& address = "198.18.0.3",
                                      const std::string& name = "r") {
        return "[[peer]]\nname = \"" + name + "\"\nprotocol = \"bfd\"\naddress = \"" + address + "\"\n" +
               extra_toml + '\n';
    }

    void save_secret(const std::string& contents) const {
        std::ofstream{directory.get_path() / "k"} << contents;
        permissions(directory.get_path() / "k", std::filesystem::perms{0600});
    }

    void expect_config_error(const std::string& extra_toml, int line,
                             const std::string& expected_text) const {
        EXPECT_THAT(get_error(extra_toml), has_error_at(line, expected_text));
    }

    std::string auth_toml = "auth = \"keyed-md5\"\nauth_keys = [{ id = 2, file = \"k\" }]";
};

TEST_F(bfd_config, defaults_to_unauthenticated_single_hop_from_the_listen_address) {
    const config loaded_config =
        load_config("[io]\nlisten = \"198.18.0.1\"\n[defaults]\ninterval = \"10ms\"\ndetector = \"phi\"\n" +
                    make_peer_toml());
    const bfd_settings* const session = find_bfd_settings(loaded_config.peers[0]);
    EXPECT_EQ(to_text(session->path.remote), "198.18.0.3:3784");
    EXPECT_EQ(to_text(session->path.local), "198.18.0.1");
    EXPECT_EQ(session->timers, (bfd_timers{to_microseconds(10ms), to_microseconds(10ms), 3}));
    EXPECT_TRUE(session->path.min_ttl == 255 && !session->auth && !session->is_passive);
}

TEST_F(bfd_config, a_peer_overrides_the_defaults) {
    save_secret("secret");
    const config loaded_config = load_config(
        "[defaults.bfd]\ninterval = \"1ms\"\nmultiplier = 5\n" + auth_toml + '\n' +
        make_peer_toml("", "fe80::1%lo") +
        make_peer_toml(
            "multihop = true\nmin_ttl = 250\nreceive_interval = \"1s\"\nauth = \"none\"\npassive = true\n"
            "local_address = \"198.18.0.7\"",
            "198.18.0.3", "far"));
    const bfd_settings& single_hop = *find_bfd_settings(loaded_config.peers[0]);
    const bfd_settings& multihop = *find_bfd_settings(loaded_config.peers[1]);
    EXPECT_TRUE(single_hop.path.ifindex == 1 && single_hop.path.local == net::ip_address{} &&
                single_hop.auth->keys[0].id == 2);
    EXPECT_TRUE(multihop.path.is_multihop() && multihop.path.min_ttl == 250 && !multihop.auth &&
                multihop.is_passive);
    EXPECT_EQ(multihop.timers, (bfd_timers{to_microseconds(1ms), to_microseconds(1s), 5}));
    EXPECT_EQ(to_text(multihop.path.local), "198.18.0.7");
}

TEST_F(bfd_config, s6_7_a_secret_is_ascii_or_hexadecimal_with_any_line_ending) {
    for (const char* const contents :
         {"se cret", "se cret\n", "\xef\xbb\xbfse cret\r\n\r\n", "hex:73 65 20 63726574\n"}) {
        save_secret(contents);
        EXPECT_EQ(find_bfd_settings(load_config(make_peer_toml(auth_toml)).peers[0])->auth->keys[0].secret,
                  make_key(2, "se cret").secret);
    }
    for (const auto& [contents, expected_text] : {std::pair{"\n", "has 0 bytes"},
                                                  {"seventeen letters", "takes 1 to 16"},
                                                  {"one\ntwo", "one line"},
                                                  {"hex:7", "pairs"},
                                                  {"hex:73zz", "pairs"}}) {
        save_secret(contents);
        expect_config_error(make_peer_toml(auth_toml), 8, expected_text);
    }
    permissions(directory.get_path() / "k", std::filesystem::perms{0644});
    expect_config_error(make_peer_toml(auth_toml), 8, "chmod 600");
}

TEST_F(bfd_config, errors_report_the_line_and_a_fix) {
    expect_config_error(make_peer_toml("detector = \"phi\""), 7,
                        "unknown key \"detector\" in a BFD [[peer]]");
    expect_config_error(make_peer_toml("interval = \"500us\""), 7, "from 1");
    expect_config_error(make_peer_toml("multiplier = 0"), 7, "from 1 to 255");
    expect_config_error(make_peer_toml("min_ttl = 200"), 7, "multihop = true");
    expect_config_error(make_peer_toml("auth = \"sha256\""), 7, "meticulous-sha1");
    expect_config_error(make_peer_toml("auth = \"simple\""), 7, "add auth_keys");
    expect_config_error(make_peer_toml("auth_keys = []"), 3, "has no `auth`");
    expect_config_error(make_peer_toml("local_address = \"::1\""), 7, "both be IPv4");
    expect_config_error(make_peer_toml("interface = \"absent0\""), 7, "no interface");
    expect_config_error(make_peer_toml("", "198.18.0.3:7380"), 6, "leave the port out");
    expect_config_error(make_peer_toml("", "fe80::1"), 6, "interface = ");
    expect_config_error(make_peer_toml() + make_peer_toml("", "198.18.0.3", "again"), 11,
                        "line 6 has the same addresses");
}

TEST_F(bfd_config, dpdk_session_needs_a_local_address_and_a_route) {
    const std::string io_toml =
        "[io]\ndriver = \"dpdk\"\nlisten = \"198.18.0.1\"\ndpdk.device = \"net_null0\"\n";
    EXPECT_EQ(load_config(io_toml + make_peer_toml() +
                          make_peer_toml("local_address = \"fe80::1\"", "fe80::2", "six"))
                  .peers.size(),
              2U);
    expect_config_error(io_toml + make_peer_toml("", "fe80::2"), 10, "add `local_address`");
    expect_config_error(io_toml + make_peer_toml("", "198.18.1.3"), 10, "multihop = true");
    expect_config_error(io_toml + make_peer_toml("multihop = true", "198.18.1.3"), 10, "set `gateway`");
    expect_config_error(io_toml + make_peer_toml("interface = \"lo\""), 11, "leave the interface out");
}

}  // namespace
}  // namespace systole::test
