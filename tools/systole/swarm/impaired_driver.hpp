#pragma once

#include <map>
#include <memory>
#include <vector>

#include "drivers/driver.hpp"
#include "engine/os/mapping.hpp"
#include "engine/shard/spsc_queue.hpp"
#include "engine/shm/relaxed.hpp"
#include "tools/systole/swarm/invalid_packet_generator.hpp"

namespace systole {

/// The impairments of each swarm peer. The main thread writes them and the poll threads read them. No field
/// depends on another, so relaxed ordering suffices.
struct impairments {
    struct peer_impairment {
        shm::relaxed<instant> drop_deadline;  ///< the peer's datagrams are dropped until this time
        shm::relaxed<duration> delay;
    };

    explicit impairments(std::size_t peer_count) : peers{peer_count}, has_been_impaired{peer_count} {}

    os::page_array<peer_impairment> peers;
    os::page_array<shm::relaxed<bool>>
        has_been_impaired;  ///< dense, so that the fast path stays in the cache
    shm::relaxed<std::uint32_t> invalid_packets_per_heartbeat{};
};

/// A period in which a swarm shard was due to poll and did not, so that its peers were silent without a
/// command.
struct stall {
    instant start_time;
    duration length;
};

/// A driver decorator that drops or delays the datagrams of impaired peers, adds invalid packets, and records
/// the stalls of its shard. The thread rules are those of `drivers::driver`. Delaying a datagram allocates
/// memory.
class impaired_driver final : public drivers::driver {
public:
    impaired_driver(std::unique_ptr<driver> inner_driver, const impairments& peer_impairments)
        : inner_driver_{std::move(inner_driver)}, impairments_{&peer_impairments} {}

    [[nodiscard]] drivers::driver_traits get_traits() const noexcept override {
        return inner_driver_->get_traits();
    }
    void attach() override { inner_driver_->attach(); }
    net::rx_burst receive(instant now) noexcept override;
    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override;
    net::link_health poll_health(instant now) noexcept override { return inner_driver_->poll_health(now); }
    void wait(instant deadline) noexcept override {
        next_poll_time_ =
            delayed_datagrams_.empty() ? deadline : std::min(deadline, delayed_datagrams_.begin()->first);
        inner_driver_->wait(next_poll_time_);
    }
    void wake() noexcept override { inner_driver_->wake(); }

    /// Pops the oldest stall, or returns false. One consumer thread may call it. New stalls are dropped while
    /// the queue is full.
    bool pop_stall(stall& out) noexcept { return stalls_.pop(out); }

private:
    static constexpr duration min_stall_duration = 2ms;

    /// Further delayed datagrams are dropped, as by a router with a full queue.
    static constexpr std::size_t max_delayed_count = 2'000'000;

    void send_with_impairments(std::span<net::tx_datagram> datagrams, instant now) noexcept;
    void send_invalid_packets(std::span<const net::tx_datagram> heartbeats, std::uint32_t copy_count,
                              instant now) noexcept;

    std::unique_ptr<driver> inner_driver_;
    const impairments* impairments_;
    std::multimap<instant, net::tx_datagram> delayed_datagrams_;
    std::vector<net::tx_datagram> tx_batch_;
    std::vector<net::tx_datagram*> original_datagrams_;
    invalid_packet_generator invalid_packet_generator_;
    instant next_poll_time_ = instant::max();  // when `receive` is next due
    spsc_queue<stall, 1 << 14> stalls_;
};

}  // namespace systole
