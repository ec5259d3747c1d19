#pragma once

#include <future>
#include <thread>

#include "drivers/driver.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "engine/time/tsc_clock.hpp"

namespace systole {

/// The thread that runs one shard. Its functions are for the control thread.
class poll_thread {
public:
    /// With a `core`, the thread is pinned to it and busy-polls; without, it sleeps when idle. Returns once
    /// the shard has started, and rethrows any exception from the thread's initialization. The referenced
    /// objects must outlive this one.
    poll_thread(shard& owner_shard, drivers::driver& io_driver, shm::node_header& header,
                std::optional<unsigned> core);

    /// Stops and joins the thread, even if the shard has not completed its shutdown.
    ~poll_thread();

    /// Whether the poll loop has returned.
    [[nodiscard]] bool has_left() const noexcept { return has_left_.load(std::memory_order_relaxed); }

private:
    void initialize_thread(std::optional<unsigned> core);
    void run_busy_loop(const std::stop_token& stop_token) noexcept;
    void run_sleeping_loop(const std::stop_token& stop_token) noexcept;

    shard* shard_;
    drivers::driver* io_driver_;
    shm::node_header* header_;
    tsc_clock clock_;
    std::atomic<bool> has_left_ = false;  // only a hint; the join provides the ordering
    std::jthread thread_;
};

}  // namespace systole
