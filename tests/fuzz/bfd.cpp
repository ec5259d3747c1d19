// Fuzzes BFD packets between two nodes whose session is Up, with each authentication type.

#include "tests/fuzz/packet_mutator.hpp"

namespace systole::fuzz {
namespace {

class bfd_mutator : public packet_mutator {
public:
    explicit bfd_mutator(input_reader& reader)
        : auth_{static_cast<bfd::auth_type>(reader.read_below(bfd::auth_type_names.size())),
                {{1, {'o', 'n', 'e'}}, {2, {'s', 'e', 'c', 'o', 'n', 'd'}}}},
          is_multihop_{reader.read_flag()} {
        const bool is_passive = reader.read_flag();
        for (const std::uint8_t host_index : {0, 1}) {
            const bfd_settings session{
                {.remote = {test::make_address(2 - host_index).address,
                            is_multihop_ ? bfd::multihop_port : bfd::single_hop_port},
                 .min_ttl = get_min_ttl()},
                make_timers(50),
                is_passive && host_index == 0,
                auth_.type == bfd::auth_type::none ? nullptr : std::make_shared<bfd::authentication>(auth_)};
            identity_table identities = identity_table::from_node_name("a");
            identities.max_subscriptions = 1;
            hosts_[host_index] = &cluster_.start_host(
                {test::make_address(host_index + 1), identities, {make_bfd_peer("other", session)}});
        }
        run_for(200ms);
        require(hosts_[0]->get_state("other") == peer_state::alive,
                "the BFD session reaches Up within 200 ms");
    }

private:
    static bfd_timers make_timers(unsigned milliseconds) {
        const bfd::microseconds interval{milliseconds * 1000};
        return {interval, interval, 3};
    }

    [[nodiscard]] std::uint8_t get_min_ttl() const { return is_multihop_ ? 250 : bfd::max_ttl; }
    [[nodiscard]] std::uint8_t get_packet_type(const byte_vector& payload) const override {
        return payload[1];
    }

    void authenticate(byte_vector& payload, bool should_use_second_key) override {
        bfd::control_packet packet;
        if (auth_.type == bfd::auth_type::none || decode(payload, packet) != drop_reason::none) return;
        const std::uint32_t sequence =
            payload.size() >= bfd::control_packet::size + 8 ? bfd::read_sequence_number(payload) : 0;
        const bfd::authentication signer{auth_.type, {auth_.keys[should_use_second_key ? 1 : 0]}};
        std::array<std::uint8_t, bfd::max_packet_size> signed_payload;
        payload = byte_vector(signed_payload.begin(),
                              signed_payload.begin() + signer.sign(packet, sequence, signed_payload.data()));
    }

    bool must_be_dropped(const test::sim::packet& packet) override {
        bfd::control_packet decoded;
        if (packet.ttl < get_min_ttl() || decode(packet.payload, decoded) != drop_reason::none) return true;
        // Simple Password authenticates only its own section, not the mandatory section.
        const std::size_t covered_offset = has_sequence(auth_.type) ? 0 : bfd::control_packet::size;
        return auth_.type != bfd::auth_type::none &&
               std::ranges::none_of(std::array{false, true}, [&](bool should_use_second_key) {
                   byte_vector signed_payload = packet.payload;
                   authenticate(signed_payload, should_use_second_key);
                   return to_string_view(packet.payload)
                       .substr(covered_offset)
                       .starts_with(to_string_view(signed_payload).substr(covered_offset));
               });
    }

    void check_codec(const byte_vector& payload) const override {
        bfd::control_packet packet;
        if (decode(payload, packet) != drop_reason::none) return;
        byte_vector encoded = payload;
        encode(packet, encoded.data());
        bfd::control_packet decoded;
        require(decode(encoded, decoded) == drop_reason::none && decoded == packet,
                "encoding and decoding preserves a control packet");
    }

    void execute_command(input_reader& reader) override {
        test::host& host = *hosts_[reader.read_below(2)];
        const std::size_t action_index = reader.read_below(4);
        bfd_settings session = *find_bfd_settings(host.get_settings("other"));
        session.timers = make_timers(reader.read_number() + 1U);
        if (action_index == 0) {
            host.set_peer(make_bfd_peer("other", session));
        } else {
            const bfd_action action =
                std::array{bfd_action::disable, bfd_action::enable, bfd_action::restart}[action_index - 1];
            host.local_node.submit_peer_command(
                "other", [&](peer_index peer) { return bfd_monitor::command{peer, action}; });
        }
        host.port.wake();
    }

    bfd::authentication auth_;
    bool is_multihop_;
};

std::vector<input_builder> make_bfd_seeds() {
    using enum packet_mutator::step;
    std::vector<input_builder> prefixes(bfd::auth_type_names.size());
    for (std::size_t type = 0; type < prefixes.size(); ++type)
        prefixes[type].write_values(type, type == 2, type == 3, toggle_partition, wait).write_duration(50ms);
    return make_mutator_seeds<bfd_mutator>(prefixes);
}

}  // namespace

const target bfd_target{"bfd", run_mutator<bfd_mutator>, make_bfd_seeds};

}  // namespace systole::fuzz
