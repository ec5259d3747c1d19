#include "tools/systoled/io_tasks.hpp"

#include <boost/asio/io_context.hpp>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <array>
#include <optional>
#include <thread>

#include "engine/os/descriptor.hpp"

namespace systole {
namespace {

/// Returns an eventfd that is readable for `read_count` reads.
os::descriptor make_semaphore(unsigned read_count) {
    return os::descriptor{eventfd(read_count, EFD_SEMAPHORE | EFD_CLOEXEC)};
}

void decrement_semaphore(const os::descriptor& semaphore) {
    eventfd_t value = 0;
    EXPECT_EQ(eventfd_read(semaphore.get(), &value), 0);
}

TEST(periodic_task, repeats_until_its_callback_destroys_it) {
    boost::asio::io_context io;
    const instant start_time = monotonic_now();
    int call_count = 0;
    std::optional<periodic_task> task;
    task.emplace(io, 2ms, [&] {
        if (++call_count == 3) task.reset();
    });
    io.run();
    EXPECT_EQ(call_count, 3);
    EXPECT_GE(monotonic_now() - start_time, 6ms);
}

TEST(periodic_task, skips_missed_calls) {
    boost::asio::io_context io;
    std::vector<instant> call_times;
    const periodic_task task{io, 5ms, [&] { call_times.push_back(monotonic_now()); }};
    std::this_thread::sleep_for(30ms);
    const instant resume_time = monotonic_now();
    while (call_times.size() < 3) io.run_one();
    EXPECT_GE(call_times[2] - resume_time, 10ms);
}

TEST(periodic_task, is_not_called_after_destruction_when_already_expired) {
    boost::asio::io_context io;
    int call_count = 0;
    std::array<std::optional<periodic_task>, 2> tasks;
    for (auto& task : tasks) {
        task.emplace(io, 1ms, [&] {
            ++call_count;
            for (auto& any_task : tasks) any_task.reset();
        });
    }
    std::this_thread::sleep_for(2ms);
    io.run();
    EXPECT_EQ(call_count, 1);
}

TEST(descriptor_watcher, is_level_triggered) {
    boost::asio::io_context io;
    const os::descriptor semaphore = make_semaphore(3);
    int call_count = 0;
    const descriptor_watcher watcher{io, semaphore.get(), [&] {
                                         if (++call_count > 2) decrement_semaphore(semaphore);
                                     }};
    io.poll();
    EXPECT_EQ(call_count, 5);
}

TEST(descriptor_watcher, ignores_an_event_whose_data_has_been_read) {
    boost::asio::io_context io;
    const std::array semaphores{make_semaphore(1), make_semaphore(1)};
    int call_count = 0;
    const auto read_both = [&] {
        ++call_count;
        for (const os::descriptor& semaphore : semaphores) decrement_semaphore(semaphore);
    };
    const descriptor_watcher first_watcher{io, semaphores[0].get(), read_both};
    const descriptor_watcher second_watcher{io, semaphores[1].get(), read_both};
    io.poll();
    EXPECT_EQ(call_count, 1);
}

TEST(descriptor_watcher, destruction_cancels_queued_events_and_leaves_the_descriptor_open) {
    boost::asio::io_context io;
    const std::array semaphores{make_semaphore(1), make_semaphore(1)};
    int call_count = 0;
    std::array<std::optional<descriptor_watcher>, 2> watchers;
    for (std::size_t index = 0; index < watchers.size(); ++index) {
        watchers[index].emplace(io, semaphores[index].get(), [&] {
            ++call_count;
            for (auto& watcher : watchers) watcher.reset();
        });
    }
    io.run();
    EXPECT_EQ(call_count, 1);
    for (const os::descriptor& semaphore : semaphores) EXPECT_GE(fcntl(semaphore.get(), F_GETFD), 0);
}

TEST(descriptor_watcher, throws_for_an_invalid_descriptor) {
    boost::asio::io_context io;
    EXPECT_THROW((descriptor_watcher{io, -1, [] {}}), std::system_error);
}

}  // namespace
}  // namespace systole
