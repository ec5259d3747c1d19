#include "drivers/steering/software_steering.hpp"

#include <cassert>
#include <deque>
#include <mutex>

#include "drivers/steering/datagram_ring.hpp"
#include "drivers/steering/shared_health.hpp"
#include "drivers/steering/try_lock.hpp"
#include "engine/net/read_horizon.hpp"

namespace systole::drivers {
namespace {

/// The minimum time between polls of an empty shared queue, so that an idle shard is seldom preempted while
/// it holds the lock.
constexpr duration poll_backoff = 1us;

/// Other shards poll a shared queue that its primary reader has not polled for this long.
constexpr duration takeover_timeout = 20us;

/// A queue that has not been drained for this long may be overflowing, and the poll time no longer
/// approximates the arrival time of its packets.
constexpr duration max_poll_lag = 100us;

/// One device queue, and its rings to the shards.
///
/// Its reader stores `complete_time` with release ordering after publishing the rings. A shard that acquires
/// it and then empties its ring therefore has every datagram that arrived before that time.
struct rx_queue {
    rx_queue(std::unique_ptr<driver> queue_driver, std::size_t shard_count, std::size_t ring_bytes)
        : device{std::move(queue_driver)}, horizon{device->get_traits().queue_depth} {
        for (std::size_t shard = 0; shard < shard_count; ++shard) rings.emplace_back(ring_bytes);
        for (datagram_ring& ring : rings) shard_rings.push_back(&ring);
    }

    void forward_datagram(const net::rx_datagram& datagram, std::uint32_t owner, instant now) noexcept {
        assert(owner < shard_rings.size());
        const bool is_poll_time_accurate =
            datagram.timestamp == net::no_timestamp && now - horizon.get() < max_poll_lag;
        shard_rings[owner]->push(datagram, is_poll_time_accurate ? now : datagram.timestamp, horizon.get());
    }

    void finish_poll(instant now, const net::rx_burst& burst, bool has_forwarded) noexcept {
        if (has_forwarded) std::ranges::for_each(shard_rings, &datagram_ring::publish);
        horizon.update(now, burst);
        has_backlog.store(!burst.is_drained, std::memory_order_relaxed);
        last_poll_time.store(now, std::memory_order_relaxed);
        complete_time.store(horizon.get(), std::memory_order_release);
    }

    std::unique_ptr<driver> device;
    std::deque<datagram_ring> rings;
    std::vector<datagram_ring*> shard_rings;

    /// Guards `device` and the producer ends of `rings`, if the queue is shared.
    alignas(128) try_only_lock lock;
    net::read_horizon horizon;

    alignas(128) std::atomic<instant> last_poll_time{};
    std::atomic<instant> complete_time{};
    std::atomic<bool> has_backlog = false;

    alignas(128) shared_health health;
};

struct steering_state {
    std::deque<rx_queue> queues;  ///< steered queues first, then shared queues
    std::size_t steered_queue_count;
    std::uint32_t shard_count;
    bool has_device_wide_drop_count;
};

class shard_driver final : public driver {
public:
    shard_driver(std::shared_ptr<steering_state> state, std::uint32_t index,
                 std::span<const net::transport> transports)
        : state_{std::move(state)},
          transports_{transports},
          index_{index},
          is_steered_{state_->steered_queue_count > 0} {
        for (std::size_t queue_index = 0; rx_queue & device_queue : state_->queues) {
            const bool is_shared = queue_index >= state_->steered_queue_count;
            const bool is_primary_reader = !is_steered_ && queue_index % state_->shard_count == index;
            if (is_shared || queue_index != index)
                inputs_.push_back(
                    {&device_queue, device_queue.shard_rings[index], is_shared, is_primary_reader});
            ++queue_index;
        }
        primary_queue_ = &state_->queues[index % state_->queues.size()];
    }

    [[nodiscard]] driver_traits get_traits() const noexcept override {
        return {primary_queue_->device->get_traits().queue_depth, false};
    }

    void attach() override { primary_queue_->device->attach(); }

    net::rx_burst receive(instant now) noexcept override {
        bool has_ring_data = false;
        for (queue_input& input : inputs_) {
            input.ring->release();
            if (input.is_shared) poll_shared_queue(input, now);
            has_ring_data |= input.ring->poll();
        }
        // A burst from the steered queue is returned without copying, so it alternates with bursts from the
        // rings.
        is_ring_turn_ = !is_steered_ || (has_ring_data && !is_ring_turn_);
        net::rx_burst merged_burst{.progress = net::rx_progress{now, now}};
        if (is_steered_) {
            merged_burst.is_drained = !is_ring_turn_;
            if (!is_ring_turn_) read_steered_queue(now, merged_burst);
            merged_burst.progress->complete_time = primary_queue_->horizon.get();
        }
        read_rings(merged_burst);
        return merged_burst;
    }

    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override {
        if (is_steered_) return primary_queue_->device->send(datagrams, now);
        // Spin only if the lock holder is running, in which case it finishes within microseconds.
        const bool is_recently_polled =
            now - primary_queue_->last_poll_time.load(std::memory_order_relaxed) < max_poll_lag;
        for (int remaining_attempts = is_recently_polled ? 8192 : 1; remaining_attempts > 0;
             --remaining_attempts) {
            if (try_send(*primary_queue_, datagrams, now)) return;
        }
        for (const queue_input& input : inputs_) {
            if (try_send(*input.source, datagrams, now)) return;
        }
        for (net::tx_datagram& datagram : datagrams) datagram.status = net::tx_status::busy;
    }

    net::link_health poll_health(instant now) noexcept override {
        if (const std::unique_lock guard{primary_queue_->lock, std::try_to_lock})
            primary_queue_->health.store(primary_queue_->device->poll_health(now));
        net::link_health health = primary_queue_->health.load();
        const std::uint64_t new_device_drop_count =
            health.rx_drop_count - std::exchange(last_device_drop_count_, health.rx_drop_count);
        if (!is_drop_from_other_queue(now)) drop_count_ += new_device_drop_count;
        for (queue_input& input : inputs_) {
            const std::uint64_t ring_drop_count = input.ring->get_drop_count();
            const std::uint64_t queue_drop_count = input.source->health.load().rx_drop_count;
            if (!state_->has_device_wide_drop_count && input.source != primary_queue_ &&
                is_active_input(input))
                drop_count_ += queue_drop_count - input.last_queue_drop_count;
            drop_count_ += ring_drop_count - std::exchange(input.last_ring_drop_count, ring_drop_count);
            input.last_queue_drop_count = queue_drop_count;
        }
        health.rx_drop_count = drop_count_;
        return health;
    }

    // Forwarding wakes no shard, so `can_wake_on_rx` is false and the caller polls on a timer. Several shards
    // busy-poll anyway.
    void wait(instant deadline) noexcept override { primary_queue_->device->wait(deadline); }
    void wake() noexcept override { primary_queue_->device->wake(); }

private:
    /// An RX queue other than this shard's steered queue, and the ring that carries its datagrams.
    struct queue_input {
        rx_queue* source;
        datagram_ring* ring;
        bool is_shared;
        bool is_primary_reader;    ///< this shard normally polls `source`
        bool has_backlog = false;  ///< this shard's last poll did not drain `source`
        instant next_poll_time{};
        std::uint64_t last_ring_drop_count = 0;
        std::uint64_t last_queue_drop_count = 0;
    };

    /// With device steering, another queue limits this shard's progress only after it has forwarded a
    /// datagram to this shard.
    [[nodiscard]] bool is_active_input(const queue_input& input) const noexcept {
        return !is_steered_ || input.ring->has_ever_received();
    }

    /// Forwards one burst of a shared queue to the rings, if a poll is due and the lock is free.
    void poll_shared_queue(queue_input& input, instant now) noexcept {
        if (now < input.next_poll_time) return;
        rx_queue& shared_queue = *input.source;
        if (!std::exchange(input.has_backlog, false)) {
            input.next_poll_time = shared_queue.last_poll_time.load(std::memory_order_relaxed) +
                                   (input.is_primary_reader ? poll_backoff : takeover_timeout);
            if (now < input.next_poll_time) return;
        }
        const std::unique_lock guard{shared_queue.lock, std::try_to_lock};
        // If this thread stalled after reading `now`, that time would make the packets appear older than they
        // are.
        if (!guard || now < shared_queue.last_poll_time.load(std::memory_order_relaxed)) return;
        const net::rx_burst burst = shared_queue.device->receive(now);
        for (const net::rx_datagram& datagram : burst.datagrams)
            shared_queue.forward_datagram(
                datagram, transports_.get_owner_shard(datagram, index_, state_->shard_count), now);
        shared_queue.finish_poll(now, burst, !burst.datagrams.empty());
        input.next_poll_time = now;
        input.has_backlog = !burst.is_drained;
    }

    void read_steered_queue(instant now, net::rx_burst& merged_burst) noexcept {
        has_lagged_ |= now - primary_queue_->horizon.get() >= max_poll_lag;
        const net::rx_burst burst = primary_queue_->device->receive(now);
        assert(burst.datagrams.size() <= datagrams_.size());
        const std::uint32_t shard_count = state_->shard_count;
        const auto is_missteered = [&](const net::rx_datagram& datagram) {
            return transports_.get_owner_shard(datagram, index_, shard_count) != index_;
        };
        merged_burst.datagrams = burst.datagrams;
        merged_burst.is_drained = burst.is_drained;
        const bool has_missteered = std::ranges::any_of(burst.datagrams, is_missteered);
        if (has_missteered) [[unlikely]] {
            std::size_t kept_count = 0;
            for (const net::rx_datagram& datagram : burst.datagrams) {
                if (is_missteered(datagram)) {
                    primary_queue_->forward_datagram(
                        datagram, transports_.get_owner_shard(datagram, index_, shard_count), now);
                } else {
                    datagrams_[kept_count++] = datagram;
                }
            }
            merged_burst.datagrams = std::span{datagrams_}.first(kept_count);
        }
        primary_queue_->finish_poll(now, burst, has_missteered);
    }

    /// Updates the progress of `merged_burst` from all inputs, and fills it from the rings if
    /// `is_ring_turn_`.
    void read_rings(net::rx_burst& merged_burst) noexcept {
        net::rx_progress& progress = *merged_burst.progress;
        const auto output = std::span{datagrams_}.first(is_ring_turn_ ? datagrams_.size() : 0);
        std::size_t datagram_count = 0;
        // Rotate the first ring, so that a busy one cannot starve the others.
        if (++first_input_index_ >= inputs_.size()) first_input_index_ = 0;
        for (std::size_t input_index = first_input_index_; input_index < first_input_index_ + inputs_.size();
             ++input_index) {
            const queue_input& input =
                inputs_[input_index < inputs_.size() ? input_index : input_index - inputs_.size()];
            if (!is_active_input(input)) continue;
            instant complete_time = input.source->complete_time.load(std::memory_order_acquire);
            if (input.ring->poll())
                datagram_count += input.ring->pop_batch(output.subspan(datagram_count), complete_time);
            progress.complete_time = std::min(progress.complete_time, complete_time);
            progress.last_poll_time = std::min(progress.last_poll_time,
                                               input.source->last_poll_time.load(std::memory_order_relaxed));
            merged_burst.is_drained &=
                !input.ring->has_backlog() && !input.source->has_backlog.load(std::memory_order_relaxed);
        }
        if (is_ring_turn_) merged_burst.datagrams = output.first(datagram_count);
    }

    static bool try_send(rx_queue& shared_queue, std::span<net::tx_datagram> datagrams,
                         instant now) noexcept {
        const std::unique_lock guard{shared_queue.lock, std::try_to_lock};
        if (guard) shared_queue.device->send(datagrams, now);
        return guard.owns_lock();
    }

    /// A NIC has one drop counter for all its queues. While another steered queue lags and this one does not,
    /// new drops are attributed to that queue.
    bool is_drop_from_other_queue(instant now) noexcept {
        if (!is_steered_ || !state_->has_device_wide_drop_count) return false;
        const bool is_other_queue_lagging = std::ranges::any_of(inputs_, [&](const queue_input& input) {
            return !is_active_input(input) && !input.is_shared &&
                   now - input.source->complete_time.load(std::memory_order_relaxed) >= max_poll_lag;
        });
        const bool was_other_queue_lagging = std::exchange(was_other_queue_lagging_, is_other_queue_lagging);
        return !std::exchange(has_lagged_, false) && (is_other_queue_lagging || was_other_queue_lagging);
    }

    std::shared_ptr<steering_state> state_;
    net::transport_table transports_;
    std::uint32_t index_;
    bool is_steered_;
    rx_queue* primary_queue_;  // for `send` and `poll_health`
    std::vector<queue_input> inputs_;
    std::size_t first_input_index_ = 0;
    bool is_ring_turn_ = false;
    bool has_lagged_ = false;  // since the last `poll_health`
    bool was_other_queue_lagging_ = false;
    std::uint64_t last_device_drop_count_ = 0;
    std::uint64_t drop_count_ = 0;
    std::array<net::rx_datagram, net::max_burst_size> datagrams_;
};

}  // namespace

driver_list make_shard_drivers(queue_set queues, std::size_t shard_count,
                               std::span<const net::transport> transports) {
    assert(shard_count > 0);
    assert(queues.steered_queues.empty() ? !queues.shared_queues.empty()
                                         : queues.steered_queues.size() == shard_count);
    driver_list queue_drivers = std::move(queues.steered_queues);
    const std::size_t steered_queue_count = queue_drivers.size();
    std::ranges::move(queues.shared_queues, std::back_inserter(queue_drivers));
    if (shard_count == 1 && queue_drivers.size() == 1) return queue_drivers;

    // A shard's rings together hold about 10,000 heartbeats, which is more than a NIC queue holds.
    const std::size_t ring_bytes =
        std::max<std::size_t>(std::bit_floor((1 << 20) / queue_drivers.size()), 1 << 17);
    const auto state = std::make_shared<steering_state>(steering_state{
        {}, steered_queue_count, static_cast<std::uint32_t>(shard_count), queues.has_device_wide_drop_count});
    for (auto& device : queue_drivers) state->queues.emplace_back(std::move(device), shard_count, ring_bytes);
    driver_list shard_drivers;
    for (std::uint32_t index = 0; index < shard_count; ++index)
        shard_drivers.push_back(std::make_unique<shard_driver>(state, index, transports));
    return shard_drivers;
}

}  // namespace systole::drivers
