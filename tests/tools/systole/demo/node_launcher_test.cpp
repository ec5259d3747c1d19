#include "tools/systole/demo/node_launcher.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>

#include "tools/systoled/config/config.hpp"

namespace systole {
namespace {

/// Returns settings whose command prefix runs the shell `script` instead of the program.
launch_settings make_script_settings(const std::string& script) {
    return {.name = fmt::format("launcher-test-{}", getpid()),
            .listen_address = "127.0.0.1:7380",
            .command_prefix = {"sh", "-c", script}};
}

auto throws_message_with(const std::string& text) {
    return testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(text));
}

TEST(node_launcher, writes_a_valid_configuration) {
    node_launcher launcher{"bin"};
    launch_settings settings = make_script_settings("echo; exec cat");
    settings.core = 0;
    settings.default_interval = 20ms;
    settings.extra_tables = format_peer_table("b", "127.0.0.2:7380");
    launcher.start_swarm(settings, 1);

    const config parsed = read_config(launcher.get_directory() / (settings.name + ".toml"));
    EXPECT_EQ(parsed.name, settings.name);
    EXPECT_EQ(parsed.keys.size(), 1U);
    EXPECT_THAT(parsed.io.cores, testing::ElementsAre(0U));
    ASSERT_EQ(parsed.peers.size(), 1U);
    EXPECT_EQ(parsed.peers[0].interval, 20ms);
}

TEST(node_launcher, reports_the_log_of_a_program_that_exits_at_startup) {
    const launch_settings settings = make_script_settings("echo invalid setting >&2");
    EXPECT_THAT([&] { node_launcher{"bin"}.start_daemon(settings); }, throws_message_with("invalid setting"));
    EXPECT_THAT([&] { node_launcher{"bin"}.start_swarm(settings, 1); },
                throws_message_with("invalid setting"));
}

TEST(node_launcher, times_out_if_no_segment_is_published) {
    launch_settings settings = make_script_settings("exec cat");
    settings.start_timeout = 20ms;
    EXPECT_THAT([&] { node_launcher{"bin"}.start_daemon(settings); }, throws_message_with("within 20 ms"));
}

TEST(node_launcher, stops_its_processes_and_removes_its_directory) {
    std::optional<node_launcher> launcher{std::in_place, "bin"};
    const pid_t pid = launcher->start_process({"cat"}).get_pid();
    const std::filesystem::path directory = launcher->get_directory();
    launcher.reset();
    EXPECT_EQ(kill(pid, 0), -1);
    EXPECT_FALSE(exists(directory));
}

}  // namespace
}  // namespace systole
