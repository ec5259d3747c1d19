#pragma once

#include <atomic>

#include "engine/shard/spsc_queue.hpp"

namespace systole {

/// Carries commands from one thread, the producer, to a poll thread. Neither thread ever waits.
///
/// Commands are numbered from 1 in the order of submission. The poll thread stores the number of each with
/// release after it has executed it, and `get_processed_count` loads that with acquire. So once the count has
/// reached a command's number, the producer may free whatever that command made the poll thread stop using.
template <class Command, std::size_t Capacity>
class command_queue {
public:
    /// Producer. Returns false, and does nothing, if the queue is full.
    bool submit(const Command& command) noexcept {
        if (!commands_.push(command)) return false;
        ++submitted_count_;
        return true;
    }

    /// Producer. The number of the last command that was submitted.
    [[nodiscard]] std::uint64_t get_submitted_count() const noexcept { return submitted_count_; }

    /// Producer. The number of the last command that was executed.
    [[nodiscard]] std::uint64_t get_processed_count() const noexcept {
        return processed_count_.load(std::memory_order_acquire);
    }

    /// Producer. At least this many calls of `submit` will succeed.
    [[nodiscard]] std::size_t get_free_count() const noexcept {
        return Capacity - std::min<std::size_t>(submitted_count_ - get_processed_count(), Capacity);
    }

    /// Poll thread.
    [[nodiscard]] bool empty() const noexcept { return commands_.read_available() == 0; }

    /// Poll thread. Calls `execute` with the oldest command. Returns false if there is none.
    bool process_one(const auto& execute) noexcept {
        if (!commands_.consume_one(execute)) return false;
        processed_count_.store(processed_count_.load(std::memory_order_relaxed) + 1,
                               std::memory_order_release);
        return true;
    }

private:
    std::uint64_t submitted_count_ = 0;
    spsc_queue<Command, Capacity> commands_;
    std::atomic<std::uint64_t> processed_count_ = 0;
};

}  // namespace systole
