#pragma once

#include "engine/detect/detector.hpp"
#include "engine/shard/deadline_index.hpp"
#include "engine/shard/observation_clock.hpp"
#include "engine/shm/layout.hpp"

namespace systole {

/// The index of a peer's slot within its shard.
using peer_index = std::uint32_t;

/// A heartbeat that a protocol has authenticated and accepted.
struct heartbeat_sample {
    instant arrival_time;
    duration announced_interval;       ///< the maximum gap to the next heartbeat
    std::uint32_t sequence_delta = 1;  ///< the increase of the sequence number
    bool is_on_schedule = true;        ///< the gap before it is a sample for the detector
};

/// One shard's verdicts, for every protocol: each peer's detector and deadline, and the records and
/// transitions that readers see. Poll thread only; no function fails or allocates.
///
/// A peer has at most one deadline, in observed time. `pop_due` removes it, and the peer's protocol then
/// decides what happens.
class peer_table {
public:
    using due_peer = deadline_index<observed_instant>::entry;

    /// The private memory of one peer: its detector, deadline and protocol.
    static constexpr std::size_t bytes_per_peer =
        sizeof(detect::detector) + sizeof(observed_instant) + sizeof(net::protocol_id);

    peer_table(const shm::segment& segment, std::uint8_t shard_index, const observation_clock& clock);

    /// Adds a peer to the free slot `peer`, as `unknown` and with no deadline. `spec` and `window` must
    /// remain valid until the peer is removed or its detector is changed.
    void add(peer_index peer, net::protocol_id protocol, std::uint32_t generation, const detect::spec& spec,
             std::span<std::uint32_t> window, instant now) noexcept;
    void remove(peer_index peer, instant now) noexcept;

    /// Replaces the peer's detector. The previous forecast applies until the next heartbeat.
    void change_detector(peer_index peer, const detect::spec& spec, std::span<std::uint32_t> window) noexcept;

    void prefetch_verdict(peer_index peer) const noexcept {
        prefetch_line(&records_[peer]);
        deadlines_.prefetch(peer);
    }
    void prefetch(peer_index peer) const noexcept {
        prefetch_verdict(peer);
        prefetch_line(&detectors_[peer]);
    }

    /// The second prefetch stage: it reads the cache line that `prefetch` requested.
    void prefetch_window(peer_index peer) const noexcept { detectors_[peer].state.prefetch(); }
    [[nodiscard]] bool has_windows() const noexcept { return has_windows_; }

    /// Records a heartbeat of the current incarnation, sets the deadline and publishes the forecast. A peer
    /// that was not `alive` becomes so, or `unknown` if `sample` is already older than `late_after`.
    [[gnu::always_inline]] void record_heartbeat(peer_index peer, const heartbeat_sample& sample,
                                                 instant now) noexcept {
        shm::peer_record& record = records_[peer];
        const peer_state state = record.state.get();
        const observed_instant observed_time = clock_->to_observed_time(sample.arrival_time);
        const observed_instant previous_observed_time = record.last_rx_observed_time.get();
        const duration gap = std::max(sample.arrival_time - record.last_rx_time.get(), 0ns);
        const bool spans_unobserved_time =
            (gap - (observed_time - previous_observed_time)) * 8 >= sample.announced_interval ||
            (sample.sequence_delta > 1 && clock_->has_loss_since(previous_observed_time));
        const auto make_arrival = [&] {
            return detect::heartbeat_arrival{
                gap, sample.sequence_delta, sample.is_on_schedule && !spans_unobserved_time,
                state == peer_state::suspect && record.reason.get() != state_reason::hung,
                sample.announced_interval};
        };
        // The default detector is called directly, so that its forecast stays in registers.
        auto* const fast_path_detector = detectors_[peer].state.get_if<detect::default_detector>();
        if (fast_path_detector == nullptr || state != peer_state::alive || is_tapped(peer)) [[unlikely]] {
            return record_heartbeat_slow_path(peer, sample.arrival_time, make_arrival(),
                                              sample.is_on_schedule, now);
        }
        fast_path_detector->observe(make_arrival());
        refresh_deadline(peer, record, sample, observed_time,
                         fast_path_detector->predict().respecting(sample.announced_interval));
    }

    /// Records a heartbeat of a protocol that negotiates its timeouts: `forecast` replaces the detector's.
    /// `incarnation` is set only for the first heartbeat of an incarnation.
    [[gnu::always_inline]] void record_heartbeat(peer_index peer, const heartbeat_sample& sample,
                                                 const detect::forecast& forecast,
                                                 std::optional<std::uint64_t> incarnation,
                                                 instant now) noexcept {
        if (incarnation || get_state(peer) != peer_state::alive) [[unlikely]]
            return restore_liveness(peer, sample, forecast, incarnation, now);
        refresh_deadline(peer, records_[peer], sample, clock_->to_observed_time(sample.arrival_time),
                         forecast);
    }

    /// Resets the detector and records the first heartbeat of `incarnation`.
    void record_restart(peer_index peer, std::uint64_t incarnation, const heartbeat_sample& sample,
                        instant now) noexcept;

    /// Resets the detector for `incarnation`, whose first message is not a heartbeat.
    void reset_incarnation(peer_index peer, std::uint64_t incarnation) noexcept;

    /// Publishes `state` and `reason`, and clears the deadline.
    void set_state(peer_index peer, peer_state state, state_reason reason, instant now) noexcept;

    /// Sets the deadline to `timeout` of observed time from now, unless the peer has one.
    void arm_deadline(peer_index peer, duration timeout) noexcept;

    /// Sets the deadline to the time at which the last forecast suspects the peer.
    void arm_suspect_deadline(peer_index peer) noexcept;

    [[nodiscard]] bool has_deadline(peer_index peer) const noexcept {
        return deadlines_.get(peer) != observed_instant::max();
    }
    void clear_deadline(peer_index peer) noexcept { deadlines_.clear(peer); }

    /// Removes and returns up to a burst of deadlines that have passed. They are valid until the next call.
    std::span<const due_peer> pop_due() noexcept {
        return deadlines_.pop_due(clock_->get_observed_time(), due_entries_);
    }
    [[nodiscard]] observed_instant get_earliest_deadline() const noexcept {
        return deadlines_.get_earliest();
    }

    /// A peer that was sending faster than `interval` may have slowed to it while the shard was blind. If so,
    /// sets the deadline for `interval` and returns true.
    bool extend_for_slowdown(peer_index peer, duration interval, instant now) noexcept;

    /// If this host dropped packets during the peer's silence, extends the deadline `due_entry` by about one
    /// interval and returns true. It does so once for each silence.
    bool try_extend_timeout(const due_peer& due_entry) noexcept;

    [[nodiscard]] net::protocol_id get_protocol(peer_index peer) const noexcept { return protocols_[peer]; }
    [[nodiscard]] bool contains(peer_index peer) const noexcept {
        return records_[peer].generation.get() != 0;
    }

    [[nodiscard]] const shm::peer_record& get_record(peer_index peer) const noexcept {
        return records_[peer];
    }
    [[nodiscard]] peer_state get_state(peer_index peer) const noexcept { return records_[peer].state.get(); }

    /// Returns nothing while the control thread is writing the label.
    [[nodiscard]] std::optional<shm::peer_label> get_label(peer_index peer) const noexcept {
        return details_[peer].read_label();
    }
    [[nodiscard]] std::size_t capacity() const noexcept { return records_.size(); }

private:
    struct alignas(64) padded_detector {
        detect::detector state;
    };

    static void store_sample(shm::peer_record& record, const heartbeat_sample& sample,
                             observed_instant observed_time, const detect::forecast& forecast) noexcept {
        record.last_rx_time.set(sample.arrival_time);
        record.last_rx_observed_time.set(observed_time);
        record.heartbeat_count.add(1);
        store_forecast(record, sample.announced_interval, forecast);
    }

    static void store_forecast(shm::peer_record& record, duration announced_interval,
                               const detect::forecast& forecast) noexcept {
        record.announced_interval.set(announced_interval);
        record.late_after.set(forecast.late_after);
        record.suspect_after.set(forecast.suspect_after);
        record.curve_location.set(forecast.curve.location);
        record.curve_scale.set(forecast.curve.scale);
        record.curve_risk.set(forecast.curve.risk);
        record.curve_shape.set(forecast.curve.shape);
        record.is_timeout_extended.set(false);
    }

    void refresh_deadline(peer_index peer, shm::peer_record& record, const heartbeat_sample& sample,
                          observed_instant observed_time, const detect::forecast& forecast) noexcept {
        deadlines_.set(peer, observed_time + forecast.late_after);
        record.lock.write([&] { store_sample(record, sample, observed_time, forecast); });
    }

    void record_heartbeat_slow_path(peer_index peer, instant arrival_time,
                                    const detect::heartbeat_arrival& heartbeat_arrival, bool is_on_schedule,
                                    instant now) noexcept;

    [[nodiscard]] std::uint32_t get_slot(peer_index peer) const noexcept { return first_slot_ + peer; }
    [[nodiscard]] bool is_tapped(peer_index peer) const noexcept {
        return tap_->is_enabled.get() && tap_->is_selected(get_slot(peer));
    }
    void push_tap_arrival(peer_index peer, heartbeat_sample sample, shm::arrival_mark mark,
                          std::optional<std::uint64_t> incarnation) noexcept;

    void restore_liveness(peer_index peer, heartbeat_sample sample, detect::forecast forecast,
                          std::optional<std::uint64_t> incarnation, instant now) noexcept;
    void apply_transition(peer_index peer, peer_state state, state_reason reason, instant now,
                          const auto& store_extra_fields) noexcept;

    std::span<shm::peer_record> records_;
    std::span<shm::peer_detail> details_;
    shm::transition_ring* transitions_;
    shm::shard_counters* counters_;
    shm::arrival_tap* tap_;
    const observation_clock* clock_;
    std::uint32_t first_slot_;
    bool has_windows_ = false;
    os::page_array<padded_detector> detectors_;
    os::page_array<net::protocol_id> protocols_;
    deadline_index<observed_instant> deadlines_;
    std::array<due_peer, net::max_burst_size> due_entries_{};
};

}  // namespace systole
