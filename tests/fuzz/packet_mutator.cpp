#include "tests/fuzz/packet_mutator.hpp"

#include <cassert>

#include "tools/systoled/poll_step.hpp"

namespace systole::fuzz {
namespace {

/// Serializes the state that is visible to readers and to the network, except for the RX counters.
std::string snapshot_state(const test::host& host) {
    std::string snapshot = std::to_string(host.get_counters().sent_count.get()) + ' ' +
                           std::to_string(host.get_counters().subscription_count.get());
    const auto append_bytes = [&](auto part) {
        snapshot.append(reinterpret_cast<char*>(part.data()), part.size_bytes());
    };
    append_bytes(host.get_segment().records.first(4));
    append_bytes(host.get_segment().bfd_details.first(
        std::min<std::size_t>(host.get_segment().bfd_details.size(), 1)));
    return snapshot;
}

/// Excludes `held_back` and `no_room`, which count authenticated packets that get a response.
std::uint64_t count_drops(const test::host& host) {
    std::uint64_t count = 0;
    for (const shm::counter& counter : host.get_counters().drop_counts) count += counter.get();
    return count - host.get_drop_count(drop_reason::held_back) - host.get_drop_count(drop_reason::no_room);
}

void check_readings(const test::host& host) {
    for (std::uint32_t slot = 0; slot < 4; ++slot) {
        const client::reading reading =
            client::read_peer(host.get_segment(), shm::slot_id{slot}, host.get_local_time());
        require(std::isfinite(reading.get_level()) && reading.get_level() >= 0,
                "a level is finite and non-negative");
        require(reading.state != peer_state::alive || reading.last_rx_time <= host.get_local_time(),
                "an alive peer's last_rx_time is not in the future");
    }
}

}  // namespace

packet_mutator::packet_mutator() {
    cluster_.net.tap = [this](const test::sim::packet& packet) {
        for (std::size_t host_index = 0; host_index < hosts_.size(); ++host_index) {
            const net::endpoint host_address = test::make_address(static_cast<std::uint8_t>(host_index + 1));
            if (packet.to == host_address ||
                (packet.to.address == host_address.address && bfd::is_control_port(packet.to.port)))
                captured_packets_[{get_packet_type(packet.payload), host_index}] = packet;
        }
        return !is_partitioned_;
    };
}

void packet_mutator::run_steps(input_reader& reader) {
    assert(hosts_[0] != nullptr && hosts_[1] != nullptr && !captured_packets_.empty());
    while (!reader.empty()) {
        switch (reader.read_enum<step>()) {
            case step::mutate: inject_mutated_packet(reader); break;
            case step::wait: run_for(reader.read_duration()); break;
            case step::stall: cluster_.net.advance_to(cluster_.net.now() + reader.read_duration()); break;
            case step::toggle_partition: is_partitioned_ = !is_partitioned_; break;
            default: execute_command(reader);
        }
        for (const test::host* host : hosts_) check_readings(*host);
    }
}

void packet_mutator::run_for(duration time_span) {
    cluster_.run_until(
        [this, step_count = 0]() mutable { return ++step_count > 150 || --remaining_step_count_ < 0; },
        time_span);
}

void packet_mutator::poll_host(test::host& host) {
    cluster_.net.advance_to(cluster_.net.now());
    run_poll_step(host.local_node.get_shard(0), host.port, host.get_local_time());
    host.local_node.get_shard(0).check_invariants();
}

void packet_mutator::inject_mutated_packet(input_reader& reader) {
    auto [capture_key, packet] =
        *std::next(captured_packets_.begin(), static_cast<long>(reader.read_below(captured_packets_.size())));
    packet.from.port ^= reader.read_number();
    packet.ttl ^= reader.read_number();
    const std::size_t key_choice = reader.read_below(3);
    packet.payload = reader.read_mutation().apply_to(packet.payload);
    if (key_choice > 0) authenticate(packet.payload, key_choice == 2);
    check_codec(packet.payload);

    // Poll until the state is stable, so that any later change is caused by the injected packet.
    test::host& host = *hosts_[capture_key.second];
    std::string previous_snapshot;
    do {
        previous_snapshot = snapshot_state(host);
        poll_host(host);
    } while (previous_snapshot != snapshot_state(host));

    const std::uint64_t drop_count = count_drops(host);
    cluster_.net.inject(packet);
    poll_host(host);
    host.port.wake();
    const bool is_dropped = count_drops(host) > drop_count;
    require(is_dropped || !must_be_dropped(packet), "an invalid packet is dropped and counted");
    require(!is_dropped || snapshot_state(host) == previous_snapshot,
            "a dropped packet changes no state and gets no response");
}

void packet_mutator::add_seeds(const input_builder& prefix, std::vector<input_builder>& seeds) const {
    for (std::size_t index = 0; const auto& [capture_key, packet] : captured_packets_) {
        input_builder& seed = seeds.emplace_back(prefix);
        seed.write_values(step::mutate, index++, 0, 0, 1)
            .write_replacement(packet.payload)
            .write_values(step::wait)
            .write_duration(50ms);
    }
}

}  // namespace systole::fuzz
