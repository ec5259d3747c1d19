#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "engine/os/futex.hpp"
#include "tools/systoled/services/client_page.hpp"

namespace systole {

/// Waits on the services' robust futexes on behalf of a shard that sleeps or has many pages to poll. The
/// futex reports a death earlier than the pidfd, which becomes readable only after the process's memory has
/// been freed: hundreds of milliseconds for a large database. Call its functions from one thread.
class liveness_watcher {
public:
    /// `on_change` is called on the watcher's own threads, at most once for each set_page().
    explicit liveness_watcher(std::function<void()> on_change) : on_change_{std::move(on_change)} {}

    /// Starts the thread that serves `index`, unless it is running. Throws std::system_error on failure.
    void reserve_index(std::size_t index) { groups_.try_emplace(index / wait_group::max_pages, on_change_); }

    /// Watches `page` as service `index`, which must be reserved, or stops watching `index` if `page` is
    /// null.
    void set_page(std::size_t index, std::shared_ptr<const client_page> page);

private:
    /// One thread, and as many pages as one futex_waitv() call accepts beside `update_count_`.
    class wait_group {
    public:
        static constexpr std::size_t max_pages = FUTEX_WAITV_MAX - 1;

        explicit wait_group(const std::function<void()>& on_change);
        ~wait_group();

        void set_page(std::size_t index, std::shared_ptr<const client_page> page);

    private:
        struct watched_page {
            std::shared_ptr<const client_page> page;
            std::uint32_t expected_value = 0;
        };

        void run(const std::stop_token& stop_token, const std::function<void()>& on_change);

        std::mutex mutex_;
        std::array<watched_page, max_pages> pages_;
        std::atomic<std::uint32_t> update_count_ = 0;  // a futex word; `mutex_` provides the ordering
        std::jthread thread_;
    };

    std::function<void()> on_change_;
    std::map<std::size_t, wait_group> groups_;
};

}  // namespace systole
