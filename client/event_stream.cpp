#include "client/event_stream.hpp"

#include "engine/shm/doorbell.hpp"
#include "engine/shm/name_index.hpp"

namespace systole::client {

void event_stream::set_thresholds(std::span<const double> thresholds) {
    thresholds_ = thresholds.empty()
                      ? nullptr
                      : std::make_unique<threshold_tracker>(thresholds, node_.get_segment(), monotonic_now());
}

bool event_stream::track_transition(bool has_event, const event& transition) {
    if (has_event && thresholds_) thresholds_->handle_transition(transition, monotonic_now());
    return has_event;
}

// Checks the table once per tick of the coarse clock. Reading the precise clock on every poll would double a
// busy-polling reader's latency for published events.
bool event_stream::poll_table(event& out) {
    timespec tick{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &tick);
    if (tick.tv_nsec == last_idle_tick_.tv_nsec && tick.tv_sec == last_idle_tick_.tv_sec &&
        !follower_.is_catching_up())
        return false;
    if (scan_table(out, monotonic_now())) return true;
    last_idle_tick_ = tick;
    return false;
}

bool event_stream::scan_table(event& out, instant now) {
    if (follower_.poll_derived(now, out)) return true;
    if (!follower_.has_reported_engine_gone()) return false;
    // Reattach a copy: the old mapping must outlive the old follower, even if the constructor throws.
    attachment next_attachment = node_;
    if (!next_attachment.reattach(now)) return false;
    follower_ = follower{next_attachment.get_segment(), follower::start_mode::from_unknown, now};
    if (thresholds_) thresholds_->switch_segment(next_attachment.get_segment());
    node_ = std::move(next_attachment);
    return follower_.poll_derived(now, out);
}

bool event_stream::poll_before_wait(event& out, wait_condition& condition) {
    // At the shortest heartbeat intervals, waking at every blind deadline would be a busy loop.
    constexpr duration min_sleep_duration = 2ms;
    condition.doorbell_count = shm::get_doorbell_count(*node_.get_segment().header);
    if (poll_crossing(out) || track_transition(follower_.poll_published(out), out)) return true;
    const instant now = monotonic_now();
    if (track_transition(scan_table(out, now), out)) return true;
    condition.deadline = std::min(std::max(follower_.get_next_poll_time(), now + min_sleep_duration),
                                  thresholds_ ? thresholds_->get_next_poll_time(now) : instant::max());
    return false;
}

bool event_stream::wait(event& out, instant deadline) {
    for (wait_condition condition; !poll_before_wait(out, condition);) {
        if (monotonic_now() >= deadline ||
            !shm::wait_for_doorbell(*node_.get_segment().header, condition.doorbell_count,
                                    std::min(deadline, condition.deadline)))
            return false;
    }
    return true;
}

shm::name_text event_stream::get_peer_name(const event& peer_event) const noexcept {
    const auto label = read_label(node_.get_segment(), peer_event.slot);
    const bool is_same_peer = label && !peer_event.is_lapped && label->generation == peer_event.generation;
    return is_same_peer && net::is_peer_name(label->name.view()) ? label->name : shm::name_text{};
}

}  // namespace systole::client
