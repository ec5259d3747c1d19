#include "tools/systoled/services/liveness_watcher.hpp"

#include <cassert>
#include <vector>

namespace systole {

void liveness_watcher::set_page(std::size_t index, std::shared_ptr<const client_page> page) {
    const auto group = groups_.find(index / wait_group::max_pages);
    assert(!page || group != groups_.end());
    if (group != groups_.end()) group->second.set_page(index % wait_group::max_pages, std::move(page));
}

liveness_watcher::wait_group::wait_group(const std::function<void()>& on_change)
    : thread_{[this, &on_change](const std::stop_token& stop_token) { run(stop_token, on_change); }} {}

liveness_watcher::wait_group::~wait_group() {
    thread_.request_stop();
    set_page(0, nullptr);
}

void liveness_watcher::wait_group::set_page(std::size_t index, std::shared_ptr<const client_page> page) {
    assert(index < max_pages);
    {
        const std::lock_guard guard{mutex_};
        const std::uint32_t expected_value = page ? page->get()->liveness_futex.get() : 0;
        pages_[index] = {std::move(page), expected_value};
        update_count_.fetch_add(1, std::memory_order_relaxed);
    }
    os::wake_all(&update_count_);
}

// A page is dropped at its first wake-up, even a spurious one, so that a client cannot force repeated scans.
void liveness_watcher::wait_group::run(const std::stop_token& stop_token,
                                       const std::function<void()>& on_change) {
    pthread_setname_np(pthread_self(), "systole-futex");
    std::vector<futex_waitv> waiters;
    for (std::uint64_t woken_address = 0;;) {
        std::unique_lock guard{mutex_};
        if (stop_token.stop_requested()) return;
        waiters.assign(1,
                       os::make_futex_waiter(&update_count_, update_count_.load(std::memory_order_relaxed)));
        for (watched_page& entry : pages_) {
            if (!entry.page) continue;
            const futex_waitv waiter =
                os::make_futex_waiter(&entry.page->get()->liveness_futex, entry.expected_value);
            if (waiter.uaddr == woken_address ||
                entry.page->get()->liveness_futex.get() != entry.expected_value) {
                on_change();
                entry.page.reset();
            } else {
                waiters.push_back(waiter);
            }
        }
        guard.unlock();
        // If a page has been unmapped since, the call fails with EFAULT and the next iteration omits that
        // page.
        const long woken_index = os::wait_any(waiters);
        woken_address = woken_index > 0 ? waiters[static_cast<std::size_t>(woken_index)].uaddr : 0;
        if (woken_index < 0) std::this_thread::sleep_for(errno == EAGAIN || errno == EFAULT ? 50us : 100ms);
    }
}

}  // namespace systole
