#pragma once

#include <algorithm>

#include "engine/group/member_set.hpp"
#include "engine/time/time.hpp"

namespace systole::group {

/// The interval at which a member sends a message even if its state has not changed.
inline constexpr duration keepalive_interval = 100ms;

/// How long a message's votes, nack and confirmation of the local view stay valid.
inline constexpr duration lease_duration = 1s;

/// An isolated change is proposed immediately. Changes that closely follow a decision are batched until none
/// has arrived for `batch_idle_timeout`, but for at most `max_batch_delay` after that decision.
inline constexpr duration batch_idle_timeout = 5ms;
inline constexpr duration max_batch_delay = 50ms;

/// Determines when to nack a connected coordinator. Each failed round doubles the timeout, so that some round
/// is eventually long enough, and each decision halves it.
class round_timer {
public:
    static constexpr duration initial_timeout = 400ms;
    static constexpr std::size_t max_backoff_exponent = 6;

    round_timer(std::size_t member_count, instant now) noexcept
        : member_count_{member_count}, round_start_time_{now} {}

    void handle_round_start(instant now) noexcept {
        const bool is_after_stable_period =
            now - round_start_time_ > 2 * initial_timeout * (1 << max_backoff_exponent);
        failed_round_count_ = is_after_stable_period ? 1 : std::min(failed_round_count_ + 1, max_members);
        round_start_time_ = now;
        is_waiting_ = false;
    }

    void handle_decision() noexcept {
        failed_round_count_ -= failed_round_count_ > 0 ? 1 : 0;
        is_waiting_ = false;
    }

    [[nodiscard]] duration get_timeout() const noexcept {
        return initial_timeout * (1 << std::min(failed_round_count_, max_backoff_exponent));
    }

    /// Returns whether to nack the coordinator at `now`: it is suspected, or `has_pending_work` has been true
    /// for the timeout. Call it on every step, since it also starts that wait.
    bool check_expiry(bool is_coordinator_suspected, bool has_pending_work, instant now) noexcept {
        if (!is_waiting_) wait_start_time_ = now;
        is_waiting_ = has_pending_work;
        if (is_waiting_ && now - wait_start_time_ >= get_timeout()) return true;
        // If all members are suspected, rounds would advance as fast as the disks sync. So after
        // `member_count_` failed rounds, even a suspected coordinator gets the full timeout.
        return is_coordinator_suspected &&
               (failed_round_count_ < member_count_ || now - round_start_time_ >= get_timeout());
    }

private:
    std::size_t member_count_;
    std::size_t failed_round_count_ = 0;
    instant round_start_time_;
    instant wait_start_time_;
    bool is_waiting_ = false;
};

}  // namespace systole::group
