#include "bench/memory_testbed.hpp"

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <cassert>
#include <thread>

#include "drivers/steering/software_steering.hpp"
#include "engine/protocols/protocol_list.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"
#include "tools/systoled/poll_step.hpp"

namespace systole::bench {
namespace {

constexpr net::cluster_key bench_key{1, 2, 3};
constexpr std::size_t max_frame_size = 256;

net::local_interface make_interface(std::uint8_t host_number,
                                    const memory_testbed::settings& testbed_settings) {
    return {{2, 0, 0, 0, 0, host_number},
            net::parse_endpoint((testbed_settings.is_ipv6 ? "2001:db8::" : "198.18.0.") +
                                std::to_string(host_number))};
}

std::size_t compute_slot_size(std::size_t length) { return (sizeof(std::uint16_t) + length + 63) / 64 * 64; }

std::size_t compute_frame_capacity(const memory_testbed::settings& testbed_settings) {
    return (testbed_settings.peer_count + 2 * testbed_settings.bfd_peer_count) *
               static_cast<std::size_t>(testbed_settings.max_recording_duration / testbed_settings.interval +
                                        3) +
           4096;
}

/// Returns the BFD sessions of the monitor or of the swarm. The swarm has one address per session.
std::vector<peer_settings> make_bfd_sessions(const memory_testbed::settings& testbed_settings,
                                             bool is_monitor_side) {
    const auto interval = std::chrono::round<bfd::microseconds>(testbed_settings.interval);
    std::vector<peer_settings> sessions;
    for (std::uint32_t peer_index = 0; peer_index < testbed_settings.bfd_peer_count; ++peer_index) {
        net::ip_address local = make_interface(1, testbed_settings).listen.address;
        net::ip_address remote = net::ip_address::from_v4(__builtin_bswap32(0xc613'0000 + peer_index));
        if (!is_monitor_side) std::swap(local, remote);
        sessions.push_back(make_bfd_peer(format_swarm_peer_name("n", peer_index),
                                         {{{remote, bfd::single_hop_port}, local}, {interval, interval}}));
    }
    return sessions;
}

std::vector<net::endpoint> get_listen_endpoints(std::span<const peer_settings> peers) {
    std::vector<net::endpoint> endpoints;
    for (const peer_settings& peer : peers) {
        if (const auto listener = get_listener(peer)) endpoints.push_back(*listener);
    }
    return endpoints;
}

std::vector<peer_settings> make_peers(const memory_testbed::settings& testbed_settings) {
    assert(!testbed_settings.detectors.empty());
    std::vector<peer_settings> peers = make_bfd_sessions(testbed_settings, true);
    for (std::size_t peer_index = 0; peer_index < testbed_settings.peer_count; ++peer_index) {
        peers.push_back({format_swarm_peer_name("p", peer_index), make_interface(2, testbed_settings).listen,
                         testbed_settings.interval,
                         testbed_settings.detectors[peer_index % testbed_settings.detectors.size()]});
    }
    return peers;
}

std::string make_unique_name() {
    static int testbed_count = 0;
    return fmt::format("bench-{}-{}", getpid(), testbed_count++);
}

}  // namespace

frame_port::frame_port(const net::local_interface& port_interface, std::size_t capacity,
                       std::span<const net::endpoint> listen_endpoints)
    : local_interface_{port_interface},
      stack_{port_interface, {}, 1, protocol_transports},
      frames_{capacity * max_frame_size} {
    stack_.open_listeners(listen_endpoints);
    arrival_times_.reserve(capacity);
}

net::rx_burst frame_port::receive(instant now) noexcept {
    assert(0 < max_burst_size && max_burst_size <= datagrams_.size());
    std::size_t count = std::min(get_pending_count(), max_burst_size);
    while (count > 0 && arrival_times_[next_index_ + count - 1] > now)
        count = arrival_times_[next_index_] > now ? 0 : count - 1;
    const std::uint8_t* slot = &frames_[read_offset_];
    std::size_t size = 0;
    for (std::size_t remaining_count = count; remaining_count > 0; --remaining_count) {
        // Prefetch the frames: the measurement excludes fetching them, as the reference's packets are cached
        // too.
        prefetch_line(slot + 4096);
        prefetch_line(slot + 4096 + 64);
        const auto length = net::load<std::uint16_t>(slot);
        size += stack_.receive_frame({slot + sizeof length, length}, datagrams_[size], now);
        slot += compute_slot_size(length);
    }
    read_offset_ = static_cast<std::size_t>(slot - frames_.data());
    next_index_ += count;
    return {std::span{datagrams_}.first(size),
            get_pending_count() == 0 || arrival_times_[next_index_] >= now};
}

void frame_port::prefetch_frames() const noexcept {
    for (std::size_t offset = read_offset_; offset < write_offset_; offset += 64)
        benchmark::DoNotOptimize(frames_[offset] + 0);
}

void frame_port::send(std::span<net::tx_datagram> datagrams, instant now) noexcept {
    static constexpr net::transport_table transports{protocol_transports};
    for (net::tx_datagram& datagram : datagrams) {
        frame_port& destination = *destination_queues[transports.get_owner_shard(
            {datagram.get_payload()}, 0, static_cast<std::uint32_t>(destination_queues.size()))];
        const std::scoped_lock guard{destination.write_mutex_};
        if (destination.get_pending_count() == 0) {
            destination.arrival_times_.clear();
            destination.next_index_ = destination.read_offset_ = destination.write_offset_ = 0;
        }
        datagram.status = destination.arrival_times_.size() < destination.arrival_times_.capacity()
                              ? net::tx_status::sent
                              : net::tx_status::busy;
        if (datagram.status == net::tx_status::busy || (should_drop && should_drop(datagram, now))) continue;
        std::uint8_t* const slot = &destination.frames_[destination.write_offset_];
        const net::local_interface source_interface =
            datagram.has_source ? net::local_interface{local_interface_.mac, datagram.get_source().from}
                                : local_interface_;
        const auto length = static_cast<std::uint16_t>(write_udp(
            slot + sizeof(std::uint16_t), source_interface, destination.local_interface_.mac, datagram));
        net::store(slot, length);
        assert(compute_slot_size(length) <= max_frame_size);
        destination.write_offset_ += compute_slot_size(length);
        destination.arrival_times_.push_back(now);
    }
}

memory_testbed::memory_testbed(const settings& testbed_settings)
    : memory_testbed{testbed_settings, make_peers(testbed_settings),
                     make_bfd_sessions(testbed_settings, false)} {}

memory_testbed::memory_testbed(const settings& testbed_settings, const std::vector<peer_settings>& peers,
                               const std::vector<peer_settings>& neighbours)
    : max_recording_duration_{testbed_settings.max_recording_duration},
      is_cross_steered_{testbed_settings.is_cross_steered},
      should_bypass_steering_{testbed_settings.should_bypass_steering},
      peer_count_{peers.size()},
      now_{testbed_settings.start_time},
      swarm_port_{make_interface(2, testbed_settings), 2 * peers.size() + 4096,
                  get_listen_endpoints(neighbours)},
      lock_{make_unique_name()},
      file_{lock_, node::compute_geometry(peers, 0, testbed_settings.shard_count)},
      swarm_segment_{node::compute_geometry(neighbours, 0, 1)},
      monitor_{get_segment(),
               {net::key_ring{bench_key}, identity_table::from_node_name("monitor"),
                compute_frame_capacity(testbed_settings)},
               peers,
               net::random_stream{{1}},
               now_},
      swarm_{swarm_segment_.get_segment(),
             {net::key_ring{bench_key}, make_swarm_identity_table("p", testbed_settings.peer_count, 1),
              compute_frame_capacity(testbed_settings)},
             neighbours,
             net::random_stream{{2}},
             now_} {
    assert(testbed_settings.shard_count == 1 || testbed_settings.shard_count == 2);
    assert(!is_cross_steered_ || testbed_settings.shard_count == 2);
    drivers::queue_set device;
    while (queues_.size() < testbed_settings.shard_count) {
        auto queue = std::make_unique<frame_port>(make_interface(1, testbed_settings),
                                                  compute_frame_capacity(testbed_settings),
                                                  get_listen_endpoints(peers));
        queue->max_burst_size = testbed_settings.max_burst_size;
        queue->destination_queues = {&swarm_port_};
        queues_.push_back(queue.get());
        device.steered_queues.push_back(std::move(queue));
    }
    monitor_ports_ = make_shard_drivers(std::move(device), testbed_settings.shard_count, protocol_transports);
    swarm_port_.destination_queues = queues_;
    if (is_cross_steered_) std::ranges::reverse(swarm_port_.destination_queues);
    initialize_header(get_segment(), get_name(), "memory", 1);
    file_.publish();

    const duration tick = std::min<duration>(testbed_settings.interval / 10, 1ms);
    const duration warmup_duration =
        compute_start_jitter(peer_count_) + 4 * testbed_settings.interval + (neighbours.empty() ? 0s : 4s);
    for (const instant end_time = now_ + warmup_duration; now_ < end_time;) {
        record_frames(tick);
        drain_queues();
    }
    ensure_no_errors();
}

void memory_testbed::drain_queues() {
    for (bool is_busy = true; std::exchange(is_busy, false);) {
        for (std::size_t index = 0; index < queues_.size(); ++index) {
            shard& monitor = monitor_.get_shard(index);
            const bool had_frames = queues_[index]->get_pending_count() > 0;
            run_poll_step(monitor, *monitor_ports_[index], now_);
            is_busy |= had_frames || monitor.plan_sleep(now_, true).wake_time <= now_;
        }
    }
}

void memory_testbed::record_frames(duration time_span) {
    shard& sender = swarm_.get_shard(0);
    for (const instant end_time = now_ + time_span; now_ < end_time;) {
        const bool has_backlog = run_poll_step(sender, swarm_port_, now_);
        now_ = has_backlog ? now_ : std::min(end_time, sender.plan_sleep(now_, true).wake_time);
    }
}

batch_timing memory_testbed::measure_ingest() {
    record_frames(max_recording_duration_);
    if (queues_.size() == 2) return measure_two_core_ingest();
    shard& monitor = monitor_.get_shard(0);
    frame_port& queue = *queues_[0];
    queue.prefetch_frames();
    return time_batch(queue.get_pending_count(), [&] {
        while (queue.get_pending_count() > 0) {
            benchmark::DoNotOptimize(clock_.now());  // the daemon reads the clock in each step
            run_poll_step(monitor, queue, queue.get_next_burst_time());
        }
    });
}

batch_timing memory_testbed::measure_two_core_ingest() {
    struct alignas(128) shard_progress {
        std::atomic<instant> reached_time;
    };
    std::array<shard_progress, 2> progress{};
    const auto run_shard = [&](std::size_t index) {
        tsc_clock clock = clock_;
        for (frame_port& queue = *queues_[index]; queue.get_pending_count() > 0;) {
            benchmark::DoNotOptimize(clock.now());
            const instant now = queue.get_next_burst_time();
            run_poll_step(monitor_.get_shard(index), should_bypass_steering_ ? queue : *monitor_ports_[index],
                          now);
            if (!is_cross_steered_) continue;
            // Shards that forward frames to each other need a common clock, so limit their simulated skew to
            // 1 ms.
            progress[index].reached_time.store(now + 1ms, std::memory_order_relaxed);
            while (progress[1 - index].reached_time.load(std::memory_order_relaxed) < now) {
            }
        }
        progress[index].reached_time = instant::max();
    };
    std::atomic<int> ready_count = 0;
    const auto wait_at_barrier = [&](std::size_t index) {
        queues_[index]->prefetch_frames();
        for (++ready_count; ready_count < 2;) {
        }
    };
    const std::size_t frame_count = queues_[0]->get_pending_count() + queues_[1]->get_pending_count();
    std::thread second_thread{[&] {
        const scoped_affinity affinity{scoped_affinity::role::load};
        wait_at_barrier(1);
        run_shard(1);
    }};
    wait_at_barrier(0);
    const batch_timing batch = time_batch(frame_count, [&] {
        run_shard(0);
        while (progress[1].reached_time.load() != instant::max()) {
        }
    });
    second_thread.join();
    return batch;
}

void memory_testbed::play_frames() {
    assert(queues_.size() == 1);
    frame_port& queue = *queues_[0];
    while (queue.get_pending_count() > 0) run_poll_step(monitor_.get_shard(0), queue, clock_.now());
}

void memory_testbed::ensure_no_errors() const {
    std::uint64_t transition_count = 0;
    for (const shm::shard_block& block : get_segment().shards) {
        transition_count += block.transitions.get_head();
        ensure(block.counters.lost_count.get() == 0, "the monitor's lost_count is not 0");
        for (const shm::counter& drop_counter : block.counters.drop_counts)
            ensure(drop_counter.get() == 0, "one of the monitor's drop_counts is not 0");
    }
    ensure(transition_count == peer_count_,
           fmt::format("{} transitions for {} peers; expected one per peer", transition_count, peer_count_));
}

}  // namespace systole::bench
