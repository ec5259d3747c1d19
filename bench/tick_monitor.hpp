#pragma once

#include <mutex>
#include <thread>
#include <unordered_map>

#include "bench/comparison.hpp"
#include "engine/detect/detector.hpp"
#include "engine/os/descriptor.hpp"
#include "engine/protocols/native/codec.hpp"

namespace systole::bench {

/// The baseline: a conventional failure detector. One thread reads packets with epoll and recvmmsg() into a
/// hash map under a lock, and evaluates every peer's phi once per interval, as Akka and Cassandra do.
///
/// Each design choice favours the baseline's speed. It verifies no MAC, publishes nothing, keeps running sums
/// instead of scanning the window, and lets packets accumulate for 1 ms before it reads them.
class tick_monitor {
public:
    /// Starts the thread, which subscribes to `names` at `swarm_endpoint`. It never renews the subscriptions,
    /// so they expire after a minute.
    tick_monitor(const net::endpoint& swarm_endpoint, std::vector<std::string> names, duration interval,
                 const net::cluster_key& key);

    [[nodiscard]] std::size_t get_peer_count() const;
    [[nodiscard]] clockid_t get_cpu_clock();

    /// Returns the microseconds from the threshold crossing to the verdict, for each suspicion so far.
    [[nodiscard]] sample_set get_detection_delays() const;

private:
    struct peer_entry {
        explicit peer_entry(const detect::spec& phi) : window(phi.window()), detector{phi, window} {}

        std::vector<std::uint32_t> window;
        detect::detector detector;
        detect::forecast forecast = detector.restart();
        duration last_rx_time{};  // CLOCK_REALTIME, from SO_TIMESTAMPNS
        bool is_suspected = false;
    };

    void run(const std::stop_token& stop_token);
    void send_request(std::uint32_t slot, const native::address_cookie& cookie) const;
    void drain_socket();
    void handle_message(net::bytes message, duration timestamp);
    void evaluate_peers(duration now);

    std::vector<std::string> names_;
    detect::spec phi_;
    net::key_set keys_;
    os::descriptor socket_;
    mutable std::mutex mutex_;
    std::unordered_map<std::uint64_t, peer_entry> peers_;
    sample_set detection_delays_;
    std::jthread thread_;
};

}  // namespace systole::bench
