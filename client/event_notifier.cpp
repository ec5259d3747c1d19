#include "client/event_notifier.hpp"

#include <sys/eventfd.h>

#include <cassert>

#include "engine/os/futex.hpp"
#include "engine/os/process.hpp"

namespace systole::client {

event_notifier::event_notifier()
    : event_fd_{os::check_syscall(eventfd(1, EFD_NONBLOCK | EFD_CLOEXEC),
                                  "eventfd failed for the follower descriptor")},
      thread_{
          os::start_thread_without_signals([this](const std::stop_token& stop_token) { run(stop_token); })} {}

event_notifier::~event_notifier() {
    thread_.request_stop();
    wake_thread();
}

void event_notifier::wake_thread() noexcept {
    {
        const std::lock_guard guard{mutex_};
        wakeup_count_.fetch_add(1, std::memory_order_relaxed);
    }
    os::wake_all(&wakeup_count_);
}

void event_notifier::arm(const attachment& node, wait_condition condition) {
    eventfd_t discarded_count = 0;
    eventfd_read(event_fd_.get(), &discarded_count);
    {
        const std::lock_guard guard{mutex_};
        if (!node_ || node_->get_run_id() != node.get_run_id()) node_ = node;
        condition_ = condition;
    }
    wake_thread();
}

void event_notifier::run(const std::stop_token& stop_token) {
    pthread_setname_np(pthread_self(), "systole-events");
    std::optional<attachment> node;
    for (;;) {
        std::unique_lock guard{mutex_};
        if (stop_token.stop_requested()) return;
        const std::uint32_t wakeup_count = wakeup_count_.load(std::memory_order_relaxed);
        const std::optional<wait_condition> condition = std::exchange(condition_, std::nullopt);
        if (condition && (!node || node->get_run_id() != node_->get_run_id())) node = node_;
        guard.unlock();

        std::array<futex_waitv, 2> futexes{os::make_futex_waiter(&wakeup_count_, wakeup_count)};
        if (!condition) {
            os::wait_any(std::span{futexes}.first(1));
            continue;
        }
        assert(node);  // `arm` sets `node_` together with `condition_`
        futexes[1] = os::make_futex_waiter(&node->get_segment().header->doorbell, condition->doorbell_count);
        os::wait_any(futexes, condition->deadline);
        // If `wakeup_count_` changed, that wakeup may belong to the `arm` call whose condition was taken
        // above. Restore the condition unless a newer one is set.
        guard.lock();
        if (wakeup_count_.load(std::memory_order_relaxed) == wakeup_count) {
            eventfd_write(event_fd_.get(), 1);
        } else if (!condition_) {
            condition_ = condition;
        }
    }
}

}  // namespace systole::client
