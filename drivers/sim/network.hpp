#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "drivers/driver.hpp"

// A simulated network and clock, for one thread. A run is a deterministic function of the seed.
namespace systole::drivers::sim {

struct packet {
    net::endpoint from;
    net::endpoint to;
    std::vector<std::uint8_t> payload;
    std::uint8_t ttl = 255;
    std::uint32_t ifindex = 0;
};

/// The impairments of one direction between two hosts.
struct path {
    duration delay = 50us;
    duration jitter{};  ///< the maximum random extra delay; it also reorders packets
    double loss = 0;
    double duplication = 0;
    bool is_cut = false;
    std::uint8_t hop_count = 0;  ///< subtracted from the TTL
};

class port;

class network {
public:
    explicit network(std::uint64_t seed) : random_{seed} {}

    [[nodiscard]] instant now() const noexcept { return now_; }

    /// Returns instant::max() if no packet is in flight.
    [[nodiscard]] instant get_next_delivery_time() const noexcept {
        return in_flight_.empty() ? instant::max() : in_flight_.begin()->first;
    }

    /// Advances the clock to `time`, and queues the packets that are due by then at their ports.
    void advance_to(instant time);

    /// Returns the path between two listen endpoints. It is created as a copy of `default_path`.
    path& get_path(const net::endpoint& from, const net::endpoint& to);
    path default_path;

    /// Called for each packet that is sent. Returns false to drop it.
    std::function<bool(const packet&)> tap;

    /// Ports with the same address are the queues of one device. Returns the queue index for a packet; if
    /// unset, the choice is random.
    std::function<std::size_t(const packet&)> steering_function;

    void send(const packet& tx_packet);

    /// Delivers `injected_packet` after `delay`, bypassing `tap` and the path's impairments.
    void inject(packet injected_packet, duration delay = 0ns) {
        in_flight_.emplace(now_ + delay, std::move(injected_packet));
    }

    std::mt19937_64& get_random() noexcept { return random_; }

private:
    friend class port;

    port* select_queue(const packet& rx_packet);
    [[nodiscard]] net::endpoint get_host_endpoint(const net::endpoint& endpoint) const noexcept;
    bool sample_bernoulli(double probability) {
        return static_cast<double>(random_() >> 11) * 0x1p-53 < probability;
    }

    struct route {
        net::endpoint from;
        net::endpoint to;
        path impairments;
    };

    std::mt19937_64 random_;
    instant now_{1000s};
    std::vector<port*> ports_;
    std::deque<route> routes_;
    std::multimap<instant, packet> in_flight_;
};

/// The driver of a simulated host. Its queue fills while the host is not stepped, which simulates a stall.
class port final : public driver {
public:
    struct settings {
        std::size_t queue_depth = 4096;
        bool has_timestamps = true;  ///< true models io_uring, and false a NIC without a clock
    };

    port(network& sim_network, const net::endpoint& address, settings port_settings);
    ~port() override;

    [[nodiscard]] driver_traits get_traits() const noexcept override { return {settings_.queue_depth, true}; }
    net::rx_burst receive(instant now) noexcept override;
    void send(std::span<net::tx_datagram> datagrams, instant now) noexcept override;
    net::link_health poll_health(instant /*now*/) noexcept override {
        return {drop_count_, is_link_up,
                settings_.has_timestamps ? net::timestamp_source::kernel : net::timestamp_source::poll,
                unreachable_host.has_value()};
    }
    void wait(instant deadline) noexcept override { wake_time_ = deadline; }
    void wake() noexcept override { wake_time_ = {}; }

    /// Like `queue_set::open_listeners`, for all ports that have this one's address. A packet to an endpoint
    /// other than that address is dropped unless a listener matches it.
    void open_listeners(std::span<const net::endpoint> local_endpoints);

    /// The deadline of the last `wait`, or the epoch if packets are queued or `wake` was called.
    [[nodiscard]] instant get_wake_time() const noexcept { return queue_.empty() ? wake_time_ : instant{}; }

    std::vector<net::ip_address> secondary_addresses;  ///< further addresses of this host
    bool is_link_up = true;
    std::optional<net::endpoint> unreachable_host;  ///< behind one of several links, which is down
    bool is_overflowing = false;                    ///< drop and count every received packet
    net::tx_status send_status = net::tx_status::sent;
    duration timestamp_error{};

private:
    friend class network;

    struct arrival {
        packet contents;
        instant time;
    };

    void enqueue_packet(packet contents, instant time);
    [[nodiscard]] bool is_listening_on(const net::endpoint& destination) const noexcept;

    network* network_;
    net::endpoint address_;
    settings settings_;
    std::vector<net::endpoint> listeners_;
    std::deque<arrival> queue_;
    std::vector<packet> rx_packets_;
    std::vector<net::rx_datagram> datagrams_;
    std::uint64_t drop_count_ = 0;
    instant wake_time_;
};

}  // namespace systole::drivers::sim
