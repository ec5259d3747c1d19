#include <fmt/format.h>

#include <bit>
#include <cassert>
#include <cmath>

#include "engine/time/duration_text.hpp"
#include "tools/systole/trace/formats.hpp"

namespace systole::trace {

namespace {

/// Returns how far `record.sequence` is ahead of `max_sequence`, or 0 if it is stale. A sequence number that
/// wraps is stale only within `max_reorder_distance` behind.
std::uint64_t compute_sequence_delta(const arrival& record, std::uint64_t max_sequence) noexcept {
    assert(record.sequence);
    constexpr std::uint64_t max_reorder_distance = 4096;
    if (record.sequence_modulus == 0) return *record.sequence - std::min(*record.sequence, max_sequence);
    // The subtraction wraps modulo 2^64, so the modulus must divide that.
    assert(std::has_single_bit(record.sequence_modulus) && record.sequence_modulus > max_reorder_distance);
    const std::uint64_t forward_distance = (*record.sequence - max_sequence) % record.sequence_modulus;
    return forward_distance < record.sequence_modulus - max_reorder_distance ? forward_distance : 0;
}

}  // namespace

void sequencer::add(const arrival& record) {
    assert(record.blind_duration >= 0ns);
    if (!is_selected_peer(record.peer)) return;
    const bool is_first_heartbeat = summary_.heartbeat_count == 0;
    if (is_first_heartbeat) {
        first_arrival_time_ = record.arrival_time;
        summary_.first_announced_interval = record.announced_interval;
    } else if (record.arrival_time < last_arrival_time_) {
        throw std::invalid_argument{
            "this heartbeat arrived before the previous one; sort the trace by arrival time"};
    } else if (to_real(record.arrival_time) - to_real(first_arrival_time_) > to_real(24h * 3650)) {
        throw std::invalid_argument{"this heartbeat arrived over ten years after the first; check the unit"};
    }
    last_arrival_time_ = record.arrival_time;

    heartbeat sample{record.arrival_time, 0ns, record.announced_interval, 1, gap_kind::first};
    if (!is_first_heartbeat && record.mark != gap_kind::first && record.incarnation == incarnation_) {
        if (record.sequence) {
            const std::uint64_t sequence_delta = compute_sequence_delta(record, last_accepted_sequence_);
            if (sequence_delta == 0) return ignore_stale_sequence(*record.sequence);
            sample.sequence_delta =
                static_cast<std::uint32_t>(std::min<std::uint64_t>(sequence_delta, UINT32_MAX));
        }
        sample.gap = std::max(record.arrival_time - last_accepted_time_ - record.blind_duration, 0ns);
        sample.kind = record.mark;
        if (sample.kind != gap_kind::missed) summary_.lost_count += sample.sequence_delta - 1;
    }
    if (record.mark == gap_kind::missed) ++summary_.missed_count;
    if (record.send_time) {
        const auto delay = __int128_t{record.arrival_time.count()} - record.send_time->count();
        min_delay_ = delay_count_++ == 0 ? delay : std::min(min_delay_, delay);
        delay_sum_ += delay;
    }
    last_accepted_time_ = record.arrival_time;
    last_accepted_sequence_ = record.sequence.value_or(0);
    incarnation_ = record.incarnation;
    ascending_ignored_count_ = 0;
    ++summary_.heartbeat_count;
    batch_.push_back(sample);
    if (batch_.size() == 1024) flush();
}

bool sequencer::is_selected_peer(std::string_view peer) {
    if (summary_.heartbeat_count > 0 && peer == selected_peer_) return true;
    // A peer name from a capture has several words. Any prefix of whole words selects it.
    if (!requested_peer_.empty() && peer != requested_peer_ &&
        (!peer.starts_with(requested_peer_) || peer[requested_peer_.size()] != ' ')) {
        if (other_peer_.empty()) other_peer_ = peer;
        return false;
    }
    if (summary_.heartbeat_count > 0) {
        throw std::invalid_argument{
            fmt::format("the trace holds several peers, such as {} and {}; choose one with --peer",
                        quote_text(selected_peer_), quote_text(peer))};
    }
    selected_peer_ = peer;
    return true;
}

void sequencer::ignore_stale_sequence(std::uint64_t sequence) {
    ++summary_.ignored_count;
    // Reordering affects few heartbeats. A long ascending run of stale numbers means that the sender
    // restarted, and ignoring it would silently discard the rest of the trace.
    ascending_ignored_count_ =
        sequence > std::exchange(last_ignored_sequence_, sequence) ? ascending_ignored_count_ + 1 : 1;
    if (ascending_ignored_count_ == 100) {
        throw std::invalid_argument{
            "the sequence numbers restarted 100 heartbeats earlier; if the sender restarted, split the "
            "trace there or add an incarnation column"};
    }
}

void sequencer::flush() {
    assert(!batch_.empty());
    sink_(batch_);
    batch_.clear();
    progress_.report_progress("read {} heartbeats", summary_.heartbeat_count);
}

trace_summary sequencer::finish() {
    if (summary_.heartbeat_count == 0) {
        std::string message = "the trace ends without a heartbeat";
        if (!requested_peer_.empty()) message += " of peer " + quote_text(requested_peer_);
        if (!other_peer_.empty()) message += "; it has heartbeats of " + quote_text(other_peer_);
        if (other_peer_.empty() && !skip_reason_.empty()) message += fmt::format("; {}", skip_reason_);
        throw std::invalid_argument{message};
    }
    if (!batch_.empty()) flush();
    summary_.length = last_accepted_time_ - first_arrival_time_;
    if (delay_count_ > 0) {
        // A minimum delay that is negative or at least 10 s indicates a clock offset. Then only the delay
        // above the minimum counts.
        const bool has_common_clock = min_delay_ >= 0 && min_delay_ < duration{10s}.count();
        const __int128_t mean_delay = delay_sum_ / delay_count_ - (has_common_clock ? 0 : min_delay_);
        summary_.mean_delay = from_real(std::min(static_cast<double>(mean_delay), to_real(24h * 3650)));
    }
    return summary_;
}

}  // namespace systole::trace
