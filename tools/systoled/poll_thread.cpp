#include "tools/systoled/poll_thread.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include "engine/os/cores.hpp"
#include "engine/shm/doorbell.hpp"
#include "tools/systoled/poll_step.hpp"

namespace systole {

poll_thread::poll_thread(shard& owner_shard, drivers::driver& io_driver, shm::node_header& header,
                         std::optional<unsigned> core)
    : shard_{&owner_shard}, io_driver_{&io_driver}, header_{&header} {
    std::promise<void> start_promise;
    auto start_result = start_promise.get_future();
    thread_ = std::jthread{
        [this, core, start_promise = std::move(start_promise)](const std::stop_token& stop_token) mutable {
            try {
                initialize_thread(core);
            } catch (...) {
                return start_promise.set_exception(std::current_exception());
            }
            start_promise.set_value();
            core ? run_busy_loop(stop_token) : run_sleeping_loop(stop_token);
            has_left_.store(true, std::memory_order_relaxed);
        }};
    start_result.get();
}

poll_thread::~poll_thread() {
    thread_.request_stop();
    io_driver_->wake();
}

void poll_thread::initialize_thread(std::optional<unsigned> core) {
    pthread_setname_np(pthread_self(), "systole-shard");
    if (core) os::set_thread_affinity({*core});
    prctl(PR_SET_TIMERSLACK, 1000UL);  // the default of 50 us is a stall at short intervals
    io_driver_->attach();
    shard_->get_block().counters.clock.set(
        shm::fixed_text<16>::from_string(clock_.is_using_tsc() ? "tsc" : "clock_gettime"));
    shard_->get_block().counters.core.set(core ? static_cast<std::int32_t>(*core) : -1);
    shard_->start(clock_.now());
}

// Each step starts at the end time of the previous one, so measuring busy time needs no extra clock read.
void poll_thread::run_busy_loop(const std::stop_token& stop_token) noexcept {
    shm::shard_block& block = shard_->get_block();
    std::uint64_t previous_work_count = 0;
    for (instant now = clock_.now(); !stop_token.stop_requested() && !shard_->is_shutdown_complete();) {
        run_poll_step(*shard_, *io_driver_, now);
        const instant step_start_time = std::exchange(now, clock_.now());
        const std::uint64_t work_count = block.counters.received_count.get() +
                                         block.counters.sent_count.get() + block.transitions.get_head();
        if (std::exchange(previous_work_count, work_count) != work_count)
            block.counters.busy_time.add(now - step_start_time);
    }
}

// A sleeping shard rings the doorbell itself. For a busy-polling shard, the doorbell thread does.
void poll_thread::run_sleeping_loop(const std::stop_token& stop_token) noexcept {
    const bool wakes_on_arrival = io_driver_->get_traits().can_wake_on_rx;
    std::uint64_t last_notified_count = 0;
    instant next_accounting_time;
    while (!stop_token.stop_requested() && !shard_->is_shutdown_complete()) {
        const instant now = clock_.now();
        const bool has_backlog = run_poll_step(*shard_, *io_driver_, now);
        const std::uint64_t published_count = shard_->get_block().transitions.get_head();
        if (std::exchange(last_notified_count, published_count) != published_count) ring_doorbell(*header_);
        if (now >= next_accounting_time) {
            // Thread CPU time includes the kernel's RX processing during the driver's wait().
            shard_->get_block().counters.busy_time.set(read_clock(CLOCK_THREAD_CPUTIME_ID));
            next_accounting_time = now + 10ms;
        }
        if (has_backlog) continue;
        const auto [wake_time, is_coalescing] = shard_->plan_sleep(now, wakes_on_arrival);
        if (wake_time > now)
            is_coalescing ? std::this_thread::sleep_until(wake_time) : io_driver_->wait(wake_time);
    }
}

}  // namespace systole
