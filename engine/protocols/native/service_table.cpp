#include "engine/protocols/native/service_table.hpp"

#include <cassert>

namespace systole {
namespace {

using native::message_type;

/// Reading a page costs a cache miss and a TLB miss, so a step reads only a few.
constexpr service_index pages_per_step = 4;
constexpr service_index pages_per_full_scan_step = 256;

/// At this sampling rate, a hang is reported at most an eighth of the hang limit late.
constexpr int polls_per_hang_limit = 16;
constexpr duration max_poll_interval = 250ms;

/// A dead service is still offered for this long, in case it crashed before any monitor subscribed.
constexpr duration dead_service_offer_period = 1min;

}  // namespace

service_table::service_table(std::size_t capacity, native_sender& sender)
    : sender_{&sender}, services_{capacity}, pages_{capacity}, buckets_{capacity}, poll_timers_{capacity} {}

std::optional<identity_id> service_table::find(std::string_view name) const noexcept {
    const auto index = get_name_index().find(
        net::hash_name(name), [&](service_index candidate) { return get_name(candidate) == name; });
    return index ? std::optional{get_identity(*index)} : std::nullopt;
}

void service_table::set_name(service_index index, const shm::name_text& name) noexcept {
    assert(!name.view().empty());  // an empty name marks an unused entry
    if (!get_name(index).empty()) get_name_index().erase(net::hash_name(get_name(index)), index);
    services_[index].name = name;
    get_name_index().insert(net::hash_name(name.view()), index);
}

void service_table::process_commands(instant now) noexcept {
    const auto execute = [&](const service_command& command) { execute_command(command, now); };
    for (int count = 0; count < 32; ++count) {
        if (!commands_.process_one(execute)) return;
    }
}

void service_table::execute_command(const service_command& command, instant now) noexcept {
    const service_index index = command.index;
    service& entry = services_[index];
    if (entry.incarnation != command.incarnation) {
        set_name(index, command.name);
        entry.incarnation = command.incarnation;
        entry.status.set(message_type::heartbeat);
        sender_->replace_incarnation(get_identity(index), command.incarnation, now);
        high_water_mark_ = std::max(high_water_mark_, index + 1);
        ++registration_count_;
    }
    if (native::is_final(entry.status.get())) return;
    pages_[index] = command.page;
    sender_->set_work_counter(get_identity(index),
                              command.page != nullptr ? &command.page->progress : nullptr);
    poll_timers_.clear(index);
    if (command.page == nullptr) return set_status(index, command.status, now);

    entry.progress = command.page->progress.get();
    entry.idle_time = 0ns;
    entry.last_poll_time = now;
    poll_timers_.set(index, now);
    // Only progress ends a hang: the library's thread registers with a new daemon even if the others are
    // hung.
    if (entry.status.get() != message_type::hung || command.status != message_type::heartbeat)
        set_status(index, command.status, now);
    check_termination(index, now);
}

void service_table::poll_pages(instant now) noexcept {
    if (is_full_scan_requested_.load(std::memory_order_relaxed) &&
        is_full_scan_requested_.exchange(false, std::memory_order_acquire))
        full_scan_remaining_count_ = high_water_mark_;
    const service_index count = std::min(
        high_water_mark_, full_scan_remaining_count_ > 0 ? pages_per_full_scan_step : pages_per_step);
    full_scan_remaining_count_ -= std::min(full_scan_remaining_count_, count);
    for (service_index remaining_count = count; remaining_count > 0; --remaining_count) {
        if (++scan_cursor_ >= high_water_mark_) scan_cursor_ = 0;
        check_termination(scan_cursor_, now);
    }
    std::array<deadline_index<instant>::entry, 32> due_timers;
    for (const auto [index, scheduled_time] : poll_timers_.pop_due(now, due_timers)) {
        check_termination(index, now);
        if (pages_[index] != nullptr && is_hang_detection_enabled_)
            check_progress(index, scheduled_time, now);
    }
}

void service_table::check_termination(service_index index, instant now) noexcept {
    const shm::service_page* const page = pages_[index];
    if (page == nullptr || !page->has_ended()) [[likely]]
        return;
    set_status(index, page->has_closed() ? message_type::goodbye : message_type::died, now);
}

void service_table::check_progress(service_index index, instant scheduled_time, instant now) noexcept {
    service& entry = services_[index];
    assert(pages_[index] != nullptr);
    const shm::service_page& page = *pages_[index];
    const duration requested_limit = page.hang_limit.get();
    const duration limit =
        requested_limit > 0ns ? std::max(requested_limit, shm::min_hang_limit) : duration::max();
    const std::uint64_t progress = page.progress.get();
    const bool has_progressed = std::exchange(entry.progress, progress) != progress;
    // Count only up to `scheduled_time`: if this poll is late, the whole machine may have been paused.
    entry.idle_time = has_progressed ? 0ns : entry.idle_time + (scheduled_time - entry.last_poll_time);
    entry.last_poll_time = now;

    if (page.state.get() == shm::service_page::service_state::stopped || entry.idle_time >= limit) {
        set_status(index, message_type::hung, now);
    } else if (has_progressed || requested_limit <= 0ns) {
        set_status(index, message_type::heartbeat, now);
    }
    // Aligned to the period, so that many services share each wake-up.
    const duration period = std::min(limit / polls_per_hang_limit, max_poll_interval);
    poll_timers_.set(index, now + period - now.time_since_epoch() % period);
}

void service_table::set_status(service_index index, message_type status, instant now) noexcept {
    service& entry = services_[index];
    if (entry.status.get() == status) return;
    entry.status.set(status);
    sender_->announce_status(get_identity(index), status, now);
    if (!native::is_final(status)) return;
    entry.last_poll_time = now;
    pages_[index] = nullptr;
    sender_->set_work_counter(get_identity(index), nullptr);
}

instant service_table::get_next_deadline() const noexcept {
    const bool is_full_scan_pending =
        full_scan_remaining_count_ > 0 ||
        (high_water_mark_ > 0 && is_full_scan_requested_.load(std::memory_order_relaxed));
    return is_full_scan_pending || !commands_.empty() ? instant{} : poll_timers_.get_earliest();
}

bool service_table::should_offer(service_index index, instant now) const noexcept {
    const service& entry = services_[index];
    if (entry.name.view().empty() || entry.status.get() == message_type::goodbye) return false;
    return entry.status.get() != message_type::died || now - entry.last_poll_time < dead_service_offer_period;
}

}  // namespace systole
