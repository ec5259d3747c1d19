#pragma once

#include "tests/fuzz/target.hpp"
#include "tests/support/cluster.hpp"

namespace systole::fuzz {

/// Captures the packets between two simulated production nodes, and injects mutated copies of them.
///
/// The input selects a captured packet, a mutation, and whether to authenticate the result with one of the
/// two keys. The receiver must drop and count every invalid packet, and a dropped packet must not change its
/// state. Other steps advance time, stall the nodes, partition them or execute a command.
///
/// A subclass supplies one protocol's codec and authentication, and starts `hosts_` in its constructor.
class packet_mutator {
public:
    enum class step : std::uint8_t { mutate, wait, stall, toggle_partition, command, count };

    packet_mutator(const packet_mutator&) = delete;
    packet_mutator& operator=(const packet_mutator&) = delete;

    void run_steps(input_reader& reader);

    /// For each captured packet, appends a seed to `seeds` that runs `prefix` and then injects that packet.
    void add_seeds(const input_builder& prefix, std::vector<input_builder>& seeds) const;

protected:
    packet_mutator();
    virtual ~packet_mutator() = default;

    /// Returns the key under which a packet is captured. Only the latest packet per type and receiver is
    /// kept.
    [[nodiscard]] virtual std::uint8_t get_packet_type(const byte_vector& payload) const = 0;

    virtual void authenticate(byte_vector& payload, bool should_use_second_key) = 0;
    virtual bool must_be_dropped(const test::sim::packet& packet) = 0;
    virtual void check_codec(const byte_vector& payload) const = 0;

    /// Executes an operator's command or a service update that `reader` selects.
    virtual void execute_command(input_reader& reader) = 0;

    void run_for(duration time_span);

    test::cluster cluster_;
    std::array<test::host*, 2> hosts_{};
    std::map<std::pair<std::uint8_t, std::size_t>, test::sim::packet>
        captured_packets_;  // keyed by packet type and receiver index

private:
    void inject_mutated_packet(input_reader& reader);
    void poll_host(test::host& host);

    bool is_partitioned_ = false;
    int remaining_step_count_ = 600;  // bounds the run time: a mutated request can set a 10 µs interval
};

/// Constructs a `Mutator` from the first bytes of the input, and runs the remainder as steps.
template <class Mutator>
void run_mutator(input_reader reader) {
    Mutator{reader}.run_steps(reader);
}

template <class Mutator>
std::vector<input_builder> make_mutator_seeds(const std::vector<input_builder>& prefixes) {
    std::vector<input_builder> seeds;
    for (const input_builder& prefix : prefixes) {
        input_reader reader{prefix.buffer};
        Mutator mutator{reader};
        mutator.run_steps(reader);
        mutator.add_seeds(prefix, seeds);
    }
    return seeds;
}

}  // namespace systole::fuzz
