#pragma once

#include <cstdint>
#include <utility>

#include "engine/time/time.hpp"

namespace systole::group {

/// Identifies one run of a member. It is generated at random at each start.
enum class run_id : std::uint64_t {};

struct message_id {
    run_id run{};
    std::uint64_t sequence_number = 0;
    instant time;  ///< send time on the sender's clock; the receiver only echoes it
};

struct message_header {
    message_id id;
    message_id echo;                     ///< the last `id` that the sender received from the receiver
    bool is_snapshot = false;            ///< self-contained, instead of a delta to the previous message
    bool is_snapshot_requested = false;  ///< the sender requests a snapshot
};

/// The local end of the message stream with one member, over a link that may lose, duplicate, reorder and
/// delay messages.
///
/// It accepts only consecutive messages that start with a snapshot, and requests a snapshot after a gap. The
/// echo gives each message a lower bound for its send time on the local clock, so a delayed message cannot
/// renew a lease.
class channel {
public:
    explicit channel(run_id local_run_id) noexcept : last_tx_id_{.run = local_run_id} {}

    /// Processes the `header` of a received message. Returns whether the caller may use the message's body.
    bool accept_header(const message_header& header, instant now) noexcept {
        const bool is_same_run = header.id.run == last_rx_id_.run;
        if (is_same_run && header.id.sequence_number <= last_rx_id_.sequence_number) return false;
        const bool was_synchronized = std::exchange(is_synchronized_, false);
        const bool is_consecutive =
            was_synchronized && is_same_run && header.id.sequence_number == last_rx_id_.sequence_number + 1;
        last_rx_id_ = header.id;
        is_reply_pending_ |= !is_same_run;

        if (header.echo.run != last_tx_id_.run || header.echo.time > last_tx_id_.time) return false;
        if (header.id.run != accepted_run_) {
            // Reject delayed messages of an earlier run: it cannot echo a message sent after
            // `run_accept_time_`.
            if (header.echo.time <= run_accept_time_) return false;
            accepted_run_ = header.id.run;
            run_accept_time_ = now;
        }
        // Ignore a request that was sent before the last snapshot could have arrived.
        is_snapshot_pending_ |=
            header.is_snapshot_requested && header.echo.sequence_number >= last_snapshot_sequence_;
        is_synchronized_ = header.is_snapshot || is_consecutive;
        is_reply_pending_ |= was_synchronized && !is_synchronized_;
        if (is_synchronized_) last_echo_time_ = header.echo.time;
        return is_synchronized_;
    }

    /// Returns a local time that precedes the sending of the last accepted message.
    [[nodiscard]] instant get_last_echo_time() const noexcept { return last_echo_time_; }

    /// Returns whether a message must be sent even if the local state has not changed.
    [[nodiscard]] bool is_reply_pending() const noexcept { return is_reply_pending_ || is_snapshot_pending_; }

    /// Returns the header for a message sent at `now`. If it has `is_snapshot`, the body must be a snapshot.
    message_header make_next_header(bool should_request_snapshot, instant now) noexcept {
        ++last_tx_id_.sequence_number;
        last_tx_id_.time = now;
        is_reply_pending_ = false;
        if (is_snapshot_pending_) last_snapshot_sequence_ = last_tx_id_.sequence_number;
        return {last_tx_id_, last_rx_id_, std::exchange(is_snapshot_pending_, false),
                should_request_snapshot || !is_synchronized_};
    }

private:
    message_id last_tx_id_;
    message_id last_rx_id_;
    run_id accepted_run_{};
    instant run_accept_time_ = instant::min();
    instant last_echo_time_ = instant::min();
    std::uint64_t last_snapshot_sequence_ = 0;
    bool is_synchronized_ = false;
    bool is_snapshot_pending_ = false;
    bool is_reply_pending_ = false;
};

}  // namespace systole::group
