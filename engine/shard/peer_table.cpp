#include "engine/shard/peer_table.hpp"

#include <cassert>
#include <memory>

namespace systole {

using shm::to_duration;

namespace {

/// Slightly less than an interval, so that the verdict still comes within a timeout plus an interval.
duration get_timeout_extension(const shm::peer_record& record) noexcept {
    return to_duration(record.announced_interval.get()) * 15 / 16;
}

}  // namespace

peer_table::peer_table(const shm::segment& segment, std::uint8_t shard_index, const observation_clock& clock)
    : records_{segment.geometry.get_shard_section(segment.records, shard_index)},
      details_{segment.geometry.get_shard_section(segment.details, shard_index)},
      transitions_{&segment.shards[shard_index].transitions},
      counters_{&segment.shards[shard_index].counters},
      tap_{&segment.shards[shard_index].tap},
      clock_{&clock},
      first_slot_{static_cast<std::uint32_t>(segment.geometry.to_slot(shard_index, 0))},
      detectors_{records_.size()},
      protocols_{records_.size()},
      deadlines_{records_.size()} {}

// The record is written before the transition, so a reader of the transition finds the change in the table.
void peer_table::apply_transition(peer_index peer, peer_state state, state_reason reason, instant now,
                                  const auto& store_extra_fields) noexcept {
    shm::peer_record& record = records_[peer];
    const std::uint32_t generation = record.generation.get();
    const bool is_transition =
        state != record.state.get() || reason == state_reason::restarted || reason == state_reason::removed;
    record.lock.write([&] {
        store_extra_fields(record);
        record.state.set(state);
        record.reason.set(reason);
        if (!is_transition) return;
        record.transition_count.add(1);
        details_[peer].last_transition_time.set(now);
    });
    if (!is_transition) return;
    const shm::slot_id slot{get_slot(peer)};
    transitions_->push({now, slot, generation, record.transition_count.get(), state, reason});
    counters_->transition_counts[static_cast<std::size_t>(state)].add(1);
}

void peer_table::change_detector(peer_index peer, const detect::spec& spec,
                                 std::span<std::uint32_t> window) noexcept {
    has_windows_ |= !window.empty();
    std::construct_at(&detectors_[peer].state, spec, window);
}

void peer_table::add(peer_index peer, net::protocol_id protocol, std::uint32_t generation,
                     const detect::spec& spec, std::span<std::uint32_t> window, instant now) noexcept {
    assert(!contains(peer) && !has_deadline(peer) && generation != 0);
    protocols_[peer] = protocol;
    change_detector(peer, spec, window);
    apply_transition(peer, peer_state::unknown, state_reason::starting, now, [&](shm::peer_record& record) {
        store_sample(record, {now, spec.get_interval()}, clock_->to_observed_time(now),
                     detectors_[peer].state.restart());
        record.heartbeat_count.set(0);
        record.generation.set(generation);
        details_[peer].incarnation.set(0);
        details_[peer].last_transition_time.set(now);
    });
}

void peer_table::remove(peer_index peer, instant now) noexcept {
    assert(contains(peer));
    deadlines_.clear(peer);
    apply_transition(peer, peer_state::unknown, state_reason::removed, now,
                     [](shm::peer_record& record) { record.generation.set(0); });
}

[[gnu::flatten]] void peer_table::record_heartbeat_slow_path(
    peer_index peer, instant arrival_time, const detect::heartbeat_arrival& heartbeat_arrival,
    bool is_on_schedule, instant now) noexcept {
    if (is_tapped(peer)) {
        using enum shm::arrival_mark;
        push_tap_arrival(peer, {arrival_time, heartbeat_arrival.promise, heartbeat_arrival.steps},
                         heartbeat_arrival.sampled ? none
                         : is_on_schedule          ? blind
                                                   : offbeat,
                         std::nullopt);
    }
    detectors_[peer].state.visit([&](auto& detector) {
        detector.observe(heartbeat_arrival);
        const detect::forecast forecast = detector.predict().respecting(heartbeat_arrival.promise);
        if (get_state(peer) != peer_state::alive)
            return restore_liveness(peer, {arrival_time, heartbeat_arrival.promise}, forecast, std::nullopt,
                                    now);
        refresh_deadline(peer, records_[peer], {arrival_time, heartbeat_arrival.promise},
                         clock_->to_observed_time(arrival_time), forecast);
    });
}

void peer_table::record_restart(peer_index peer, std::uint64_t incarnation, const heartbeat_sample& sample,
                                instant now) noexcept {
    if (is_tapped(peer)) push_tap_arrival(peer, sample, shm::arrival_mark::start, incarnation);
    restore_liveness(peer, sample, detectors_[peer].state.restart().respecting(sample.announced_interval),
                     incarnation, now);
}

void peer_table::reset_incarnation(peer_index peer, std::uint64_t incarnation) noexcept {
    detectors_[peer].state.restart();
    records_[peer].lock.write([&] { details_[peer].incarnation.set(incarnation); });
}

// The record must still hold the previous heartbeat.
void peer_table::push_tap_arrival(peer_index peer, heartbeat_sample sample, shm::arrival_mark mark,
                                  std::optional<std::uint64_t> incarnation) noexcept {
    const shm::peer_record& record = records_[peer];
    const duration silence = clock_->to_observed_time(sample.arrival_time) -
                             record.last_rx_observed_time.get() -
                             (record.is_timeout_extended.get() ? get_timeout_extension(record) : 0ns);
    const duration unobserved_time =
        std::max(sample.arrival_time - record.last_rx_time.get() - std::max(silence, 0ns), 0ns);
    tap_->arrivals.push({sample.arrival_time, incarnation ? 0ns : unobserved_time, sample.announced_interval,
                         incarnation.value_or(details_[peer].incarnation.get()), record.heartbeat_count.get(),
                         get_slot(peer), record.generation.get(), sample.sequence_delta, mark});
}

[[gnu::noinline]] void peer_table::restore_liveness(peer_index peer, heartbeat_sample sample,
                                                    detect::forecast forecast,
                                                    std::optional<std::uint64_t> incarnation,
                                                    instant now) noexcept {
    const observed_instant observed_time = clock_->to_observed_time(sample.arrival_time);
    // A heartbeat that waited in a backlog is newer than the verdict and cancels it, but does not show that
    // the peer is alive now.
    const bool is_recent = now - sample.arrival_time < forecast.late_after;
    const bool has_restarted = incarnation && *incarnation != details_[peer].incarnation.get() &&
                               records_[peer].heartbeat_count.get() > 0;
    const state_reason reason = !is_recent      ? state_reason::blind
                                : has_restarted ? state_reason::restarted
                                                : state_reason::heartbeat;
    apply_transition(peer, is_recent ? peer_state::alive : peer_state::unknown, reason, now,
                     [&](shm::peer_record& record) {
                         store_sample(record, sample, observed_time, forecast);
                         if (incarnation) details_[peer].incarnation.set(*incarnation);
                     });
    deadlines_.set(peer, observed_time + (is_recent ? forecast.late_after : forecast.suspect_after));
}

void peer_table::set_state(peer_index peer, peer_state state, state_reason reason, instant now) noexcept {
    apply_transition(peer, state, reason, now, [](shm::peer_record&) {});
    deadlines_.clear(peer);
}

void peer_table::arm_deadline(peer_index peer, duration timeout) noexcept {
    assert(contains(peer));
    if (!has_deadline(peer)) deadlines_.set(peer, clock_->get_observed_time() + timeout);
}

void peer_table::arm_suspect_deadline(peer_index peer) noexcept {
    const shm::peer_record& record = records_[peer];
    deadlines_.set(peer, record.last_rx_observed_time.get() + to_duration(record.suspect_after.get()));
}

bool peer_table::extend_for_slowdown(peer_index peer, duration interval, instant now) noexcept {
    shm::peer_record& record = records_[peer];
    const observed_instant last_rx_observed_time = record.last_rx_observed_time.get();
    const duration unobserved_time =
        now - record.last_rx_time.get() - (clock_->get_observed_time() - last_rx_observed_time);
    if (record.announced_interval.get() >= shm::compact_duration{interval} ||
        unobserved_time < record.announced_interval.get())
        return false;
    const detect::forecast forecast = detectors_[peer]
                                          .state.observe({.steps = 1, .sampled = false, .promise = interval})
                                          .respecting(interval);
    record.lock.write([&] { store_forecast(record, interval, forecast); });
    deadlines_.set(peer,
                   last_rx_observed_time +
                       (get_state(peer) == peer_state::alive ? forecast.late_after : forecast.suspect_after));
    return true;
}

bool peer_table::try_extend_timeout(const due_peer& due_entry) noexcept {
    shm::peer_record& record = records_[due_entry.slot];
    if (record.is_timeout_extended.get() || !clock_->has_loss_since(record.last_rx_observed_time.get()))
        return false;
    record.is_timeout_extended.set(true);
    deadlines_.set(due_entry.slot, due_entry.deadline + get_timeout_extension(record));
    return true;
}

}  // namespace systole
