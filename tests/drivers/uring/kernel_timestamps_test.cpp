#include "drivers/uring/kernel_timestamps.hpp"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/fake_nic_clock.hpp"

namespace systole::test {
namespace {

TEST(kernel_timestamps, prefer_hardware_and_fall_back_to_software) {
    constexpr instant start_time{1000s};
    std::mt19937_64 random{1};
    const fake_nic_clock nic{start_time, 1};
    drivers::kernel_timestamps timestamps;
    const auto to_wall_time = [](instant time) { return time.time_since_epoch() + 500'000h; };
    const auto measure_error = [&](instant true_time, bool has_hardware) {
        const instant software_time = true_time + 5us + duration{random() % 100'000};
        const drivers::socket_timestamps raw_timestamps{
            to_timespec(to_wall_time(software_time)),
            {},
            to_timespec(duration{has_hardware ? nic.get_ticks(true_time) : 0})};
        timestamps.align(raw_timestamps, wall_instant{to_wall_time(true_time + 300us)}, true_time + 300us,
                         true);
        return timestamps.to_instant(raw_timestamps) - true_time;
    };
    instant now = start_time;
    while (now < start_time + 3s) measure_error(now += 1ms, true);
    for (int packet = 0; packet < 100; ++packet, now += 2ms)
        EXPECT_LT(std::chrono::abs(measure_error(now + 1ms, true) - measure_error(now + 1ms, true)), 1us);
    EXPECT_EQ(timestamps.get_source(), net::timestamp_source::nic);
    const duration error = measure_error(now + 1ms, false);
    EXPECT_TRUE(error >= 5us && error <= 105us);
    EXPECT_EQ(timestamps.get_source(), net::timestamp_source::kernel);
}

}  // namespace
}  // namespace systole::test
