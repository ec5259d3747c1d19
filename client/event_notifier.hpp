#pragma once

#include <mutex>
#include <thread>

#include "client/event_stream.hpp"

namespace systole::client {

/// Provides a descriptor for event loops. A futex cannot be polled, so a background thread waits for each
/// `wait_condition` and then signals an eventfd. The engine does no extra work for it. Only one thread at a
/// time may call the public functions.
class event_notifier {
public:
    /// The descriptor is initially readable. Throws std::system_error if it or the thread cannot be created.
    event_notifier();
    ~event_notifier();

    [[nodiscard]] int get_descriptor() const noexcept { return event_fd_.get(); }

    /// Makes the descriptor unreadable until the doorbell of `node` differs from `condition.doorbell_count`
    /// or `condition.deadline` passes.
    void arm(const attachment& node, wait_condition condition);

private:
    void run(const std::stop_token& stop_token);
    void wake_thread() noexcept;

    os::descriptor event_fd_;
    std::mutex mutex_;
    std::optional<attachment> node_;  // keeps the doorbell mapped
    std::optional<wait_condition> condition_;
    std::atomic<std::uint32_t> wakeup_count_ = 0;  // futex word; `mutex_` provides the ordering
    std::jthread thread_;
};

}  // namespace systole::client
