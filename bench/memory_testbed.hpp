#pragma once

#include <cassert>
#include <mutex>

#include "bench/comparison.hpp"
#include "drivers/driver.hpp"
#include "drivers/ip_stack/ip_stack.hpp"
#include "engine/control/node.hpp"
#include "engine/shm/private_segment.hpp"
#include "engine/shm/segment_file.hpp"
#include "engine/time/tsc_clock.hpp"

namespace systole::bench {

/// A driver whose RX queue is an array of Ethernet frames, which it parses with the DPDK driver's ip_stack.
class frame_port final : public drivers::driver {
public:
    frame_port(const net::local_interface& port_interface, std::size_t capacity,
               std::span<const net::endpoint> listen_endpoints);

    [[nodiscard]] drivers::driver_traits get_traits() const noexcept override {
        return {arrival_times_.capacity(), false};
    }
    net::rx_burst receive(instant now) noexcept override;
    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override;
    net::link_health poll_health(instant /*now*/) noexcept override { return {}; }
    void wait(instant /*deadline*/) noexcept override {}

    [[nodiscard]] std::size_t get_pending_count() const noexcept {
        return arrival_times_.size() - next_index_;
    }

    /// Returns the arrival time of the last frame of the next burst. At least one frame must be pending.
    [[nodiscard]] instant get_next_burst_time() const noexcept {
        assert(get_pending_count() > 0);
        return arrival_times_[std::min(next_index_ + max_burst_size, arrival_times_.size()) - 1];
    }

    /// Loads the pending frames into the caller's cache, so that the core that wrote them has no advantage.
    void prefetch_frames() const noexcept;

    /// The RX queues of the destination port, indexed by a datagram's owner shard.
    std::vector<frame_port*> destination_queues;

    /// The maximum number of frames per receive().
    std::size_t max_burst_size = net::max_burst_size;

    /// If set, send() drops the datagrams for which it returns true, but reports them as sent.
    std::function<bool(const net::tx_datagram&, instant)> should_drop;

private:
    std::mutex write_mutex_;  // serializes the senders to this queue
    net::local_interface local_interface_;
    drivers::ip_stack stack_;
    os::page_array<std::uint8_t> frames_;  // a 16-bit length and a frame, aligned to a cache line
    std::vector<instant> arrival_times_;
    std::size_t next_index_ = 0;
    std::size_t read_offset_ = 0;
    std::size_t write_offset_ = 0;
    std::array<net::rx_datagram, net::max_burst_size> datagrams_;
};

/// Feeds a production monitor from memory, with no device or kernel involved.
///
/// A second node, the swarm, generates frames in advance on a simulated clock and queues them in the
/// monitor's frame_ports. The monitor then processes them, and only that part is timed. Heartbeats are
/// authenticated, and their order is random with respect to the monitor's peer table. The monitor publishes
/// an ordinary segment, which readers can open under get_name().
///
/// measure_ingest() processes a recording as fast as possible. play_frames() replays one in real time, for
/// latency measurements. Call all methods from one thread.
class memory_testbed {
public:
    struct settings {
        std::size_t peer_count = 10'000;
        duration interval = 10ms;
        std::vector<std::string> detectors{"default"};  ///< assigned to the peers round-robin
        duration max_recording_duration = 100ms;
        instant start_time = monotonic_now();
        std::size_t shard_count = 1;    ///< 1 or 2
        bool is_cross_steered = false;  ///< each frame arrives on the queue of the shard that does not own it
        bool should_bypass_steering = false;  ///< each shard reads its queue without software steering
        bool is_ipv6 = false;
        std::size_t bfd_peer_count = 0;  ///< in addition to `peer_count`
        std::size_t max_burst_size = net::max_burst_size;
    };

    /// Runs the handshakes, and throws like ensure_no_errors() unless all peers are then alive.
    explicit memory_testbed(const settings& testbed_settings);

    /// Advances the simulated clock by `time_span`, and queues the frames that the swarm sends in that time.
    void record_frames(duration time_span);

    /// Records `max_recording_duration` of frames and times their ingest in bursts, with one core per shard.
    batch_timing measure_ingest();

    /// Busy-polls the single shard until it has received each queued frame at its arrival time on the real
    /// clock.
    void play_frames();

    /// Throws std::runtime_error if a packet was lost or dropped, or unless there is one transition per peer.
    void ensure_no_errors() const;

    [[nodiscard]] const std::string& get_name() const noexcept { return lock_.get_node_name(); }
    [[nodiscard]] const shm::segment& get_segment() const noexcept { return file_.get_segment(); }
    [[nodiscard]] instant now() const noexcept { return now_; }
    frame_port& get_swarm_port() noexcept { return swarm_port_; }

private:
    memory_testbed(const settings& testbed_settings, const std::vector<peer_settings>& peers,
                   const std::vector<peer_settings>& neighbours);

    batch_timing measure_two_core_ingest();
    void drain_queues();

    duration max_recording_duration_;
    bool is_cross_steered_;
    bool should_bypass_steering_;
    std::size_t peer_count_;
    instant now_;
    tsc_clock clock_;
    std::vector<frame_port*> queues_;
    drivers::driver_list monitor_ports_;
    frame_port swarm_port_;
    shm::node_lock lock_;
    shm::segment_file file_;
    shm::private_segment swarm_segment_;
    node monitor_;
    node swarm_;
};

}  // namespace systole::bench
