#include "engine/shard/observation_clock.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "engine/shm/private_segment.hpp"

namespace systole {
namespace {

/// Returns the observed time after 100 steps, 1 ms apart, that each receive `packet_count` packets and drop
/// `lost_per_step`.
duration measure_observed_time(std::size_t packet_count, bool is_drained, std::uint64_t lost_per_step) {
    const shm::private_segment segment{{}};
    const std::vector<net::rx_datagram> datagrams(packet_count);
    observation_clock clock{segment.get_segment().shards[0], 640, instant{1s}};
    clock.set_min_interval(10ms);
    for (std::uint64_t step = 1; step <= 100; ++step) {
        const instant now{1s + step * 1ms};
        const net::rx_burst burst{datagrams, is_drained, net::link_health{step * lost_per_step}};
        clock.begin_step(now, burst);
        clock.finish_step(now, burst);
    }
    return clock.get_observed_time() - observed_instant{1s};
}

TEST(observation_clock, lags_by_the_queue_depth_when_the_queue_never_drains) {
    EXPECT_EQ(measure_observed_time(64, true, 0), 100ms);
    EXPECT_EQ(measure_observed_time(64, false, 0), 91ms);
}

TEST(observation_clock, clock_rate_decreases_with_local_loss_ratio) {
    EXPECT_GT(measure_observed_time(2000, true, 1), 98ms);
    EXPECT_NEAR(to_real(measure_observed_time(90, true, 10)), 33e6, 1e6);
    EXPECT_EQ(measure_observed_time(0, true, 10), 0ns);
}

}  // namespace
}  // namespace systole
