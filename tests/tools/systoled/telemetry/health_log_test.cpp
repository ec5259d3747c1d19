#include "tools/systoled/telemetry/health_log.hpp"

#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <sstream>

#include "tests/support/fake_node.hpp"

namespace systole {
namespace {

/// A health_log on a fake node, with the default logger redirected to a string.
struct health_log_fixture : test::fake_node {
    health_log_fixture() : fake_node{1} {
        spdlog::set_default_logger(std::make_shared<spdlog::logger>(
            "test", std::make_shared<spdlog::sinks::ostream_sink_st>(output)));
        spdlog::default_logger()->set_pattern("%v");
    }
    health_log_fixture(const health_log_fixture&) = delete;
    health_log_fixture& operator=(const health_log_fixture&) = delete;
    ~health_log_fixture() { spdlog::set_default_logger(previous_logger); }

    /// Advances the time by `delay`, polls, and returns the lines that the poll logged.
    std::string poll_after(duration delay) {
        output.str("");
        log.poll(now += delay);
        return output.str();
    }

    std::shared_ptr<spdlog::logger> previous_logger = spdlog::default_logger();
    std::ostringstream output;
    health_log log{get_segment()};
    shm::shard_counters& counters = get_segment().shards[1].counters;
};

TEST(health_log, warns_for_exactly_the_counters_that_have_a_warning_format) {
    health_log_fixture node;
    for (const shm::counter_definition& definition : shm::counter_definitions) {
        SCOPED_TRACE(definition.json_key);
        std::visit([&](auto field) { (node.counters.*field).add(decltype((node.counters.*field).get()){7}); },
                   definition.field);
        if (definition.warning_format.empty()) {
            EXPECT_EQ(node.poll_after(1s), "");
        } else {
            EXPECT_THAT(node.poll_after(1s), testing::StartsWith("shard 1: 7 "));
        }
    }
}

TEST(health_log, accumulates_increases_while_rate_limited) {
    health_log_fixture node;
    node.counters.count_drop(net::drop_reason::bad_mac);
    EXPECT_THAT(node.poll_after(1s), testing::StartsWith("shard 1: dropped 1 packet(s): authentication"));
    for (int count = 0; count < 2; ++count) {
        node.counters.count_drop(net::drop_reason::bad_mac);
        EXPECT_EQ(node.poll_after(29s), "");
    }
    EXPECT_THAT(node.poll_after(2s), testing::StartsWith("shard 1: dropped 2 packet(s): authentication"));
    EXPECT_EQ(node.poll_after(2min), "");
}

TEST(health_log, logs_each_change_of_link_state_once) {
    health_log_fixture node;
    node.counters.is_link_down.set(true);
    EXPECT_EQ(node.poll_after(1s), "shard 1: the link is down\n");
    EXPECT_EQ(node.poll_after(1s), "");
    node.counters.is_link_down.set(false);
    EXPECT_EQ(node.poll_after(1s), "shard 1: the link is up\n");
}

}  // namespace
}  // namespace systole
