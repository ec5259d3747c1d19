// Fuzzes native protocol messages between a monitor and a node that has services and requests enrolment.

#include "tests/fuzz/packet_mutator.hpp"

namespace systole::fuzz {
namespace {

class native_mutator : public packet_mutator {
public:
    enum class command_type : std::uint8_t { change_keys, restart, service, leave, count };

    explicit native_mutator(input_reader& reader) {
        const std::string detector{
            detect::all_detectors::names[reader.read_below(detect::all_detectors::names.size())]};
        identity_table monitor_identities = identity_table::from_node_name("a");
        identity_table peer_identities = identity_table::from_node_name("b");
        monitor_identities.max_subscriptions = peer_identities.max_subscriptions =
            peer_identities.max_services = 4;
        const net::endpoint peer_address = test::make_address(2);
        hosts_ = {
            &cluster_.start_host(
                {test::make_address(1),
                 monitor_identities,
                 {{.name = "b", .address = peer_address, .detector = detector, .watches_services = true},
                  {.name = "b/db", .address = peer_address, .interval = 200ms}}}),
            &cluster_.start_host({.address = peer_address, .identities = peer_identities, .spare_slots = 4})};
        hosts_[0]->submit(native::configure_command{net::key_ring{keys[0]}, 1s, true});
        hosts_[1]->submit(native::enrol_command{0, test::make_address(1), shm::name_text::from_string("c")});
        update_service(0, "db", 1, native::message_type::heartbeat);
        update_service(1, "web", 1, native::message_type::heartbeat);
        run_for(250ms);
        monitor_ = net::load<native::request_id>(
                       &captured_packets_.at({static_cast<std::uint8_t>(native::message_type::request), 1})
                            .payload[native::header_size])
                       .monitor;
    }

private:
    static constexpr std::array keys{net::cluster_key{1}, net::cluster_key{2}};
    static inline const net::key_ring both_keys{keys[0], keys[1]};

    [[nodiscard]] std::uint8_t get_packet_type(const byte_vector& payload) const override {
        return payload[native::type_offset];
    }

    void authenticate(byte_vector& payload, bool should_use_second_key) override {
        const net::key_set& key = both_keys.get_key_sets()[should_use_second_key ? 1 : 0];
        if (native::is_stream_message(payload)) {
            const auto message = native::stream_message::decode(payload);
            native::mac_batch mac;
            mac.set(0, ciphers_.derive_stream_key(key, message.token, monitor_, message.incarnation),
                    native::stream_message::read_authenticated_block(payload));
            mac.compute_macs(ciphers_, 1);
            net::store(&payload[payload.size() - sizeof mac[0]], mac[0]);
        } else if (payload.size() > sizeof(net::long_mac)) {
            const std::size_t covered_size = payload.size() - sizeof(net::long_mac);
            net::store(&payload[covered_size],
                       net::compute_long_mac({payload.data(), covered_size}, key.handshake_key));
        }
    }

    bool must_be_dropped(const test::sim::packet& packet) override {
        return packet.payload.size() <= sizeof(net::long_mac) ||
               std::ranges::none_of(std::array{false, true}, [&](bool should_use_second_key) {
                   byte_vector signed_payload = packet.payload;
                   authenticate(signed_payload, should_use_second_key);
                   return signed_payload == packet.payload;
               });
    }

    /// Excludes the route, which is only a steering hint, and a request's unknown flags, which are ignored.
    template <class Message>
    static void check_round_trip(byte_vector payload) {
        Message message{};
        const auto [reason, key] = decode_with_key_ring(payload, both_keys, message);
        if (reason != drop_reason::none) return;
        net::tx_datagram encoded;
        encode(message, *key, encoded);
        if constexpr (std::same_as<Message, native::request>) payload[55] &= 1;
        require(encoded.size == payload.size() &&
                    std::equal(payload.begin() + native::type_offset, payload.end() - sizeof(net::long_mac),
                               encoded.data.begin() + native::type_offset),
                "a decoded message encodes to the original bytes");
    }

    void check_codec(const byte_vector& payload) const override {
        if (native::check_header(payload) != drop_reason::none) return;
        if (native::is_stream_message(payload)) {
            net::tx_datagram encoded;
            native::stream_message::decode(payload).encode(encoded);
            return require(std::equal(payload.begin(), payload.end() - 8, encoded.data.begin()),
                           "a decoded stream message encodes to the original bytes");
        }
        using enum native::message_type;
        switch (native::read_type(payload)) {
            case request: return check_round_trip<native::request>(payload);
            case offer: return check_round_trip<native::offer>(payload);
            case enrolment: return check_round_trip<native::enrolment>(payload);
            case invitation: return check_round_trip<native::invitation>(payload);
            default: return check_round_trip<native::response>(payload);
        }
    }

    void update_service(service_index index, std::string_view name, std::uint64_t incarnation,
                        native::message_type status) {
        hosts_[1]->local_node.get_proxy(0).get_services()->get_commands().submit(
            {index, shm::name_text::from_string(name), native::incarnation_id{incarnation}, status, nullptr});
        hosts_[1]->port.wake();
    }

    void execute_command(input_reader& reader) override {
        const auto action = reader.read_enum<command_type>();
        const std::uint8_t argument = reader.read_number();
        test::host& host = *hosts_[argument % 2];
        if (action == command_type::service) {
            const auto status = static_cast<std::uint8_t>(native::message_type::heartbeat) + argument % 5;
            return update_service(0, "db", argument / 128 + 1U, static_cast<native::message_type>(status));
        }
        const net::key_ring ring{keys[argument / 2 % 2], argument / 4 % 2 != 0
                                                             ? std::optional{keys[1 - argument / 2 % 2]}
                                                             : std::nullopt};
        host.submit(action == command_type::change_keys
                        ? shard_command{native::configure_command{ring, 1s, argument < 128}}
                    : action == command_type::restart
                        ? shard_command{native::restart_command{identity_id{0}}}
                        : shard_command{command::begin_shutdown{argument / 2 * 1s}});
        host.local_node.get_shard(0).process_commands(host.get_local_time());
    }

    native::stream_ciphers ciphers_;
    native::monitor_id monitor_{};
};

// During a partition, packets are captured but not delivered, so the receiver accepts them when injected.
std::vector<input_builder> make_native_seeds() {
    using enum packet_mutator::step;
    return make_mutator_seeds<native_mutator>(
        {input_builder{}.write_values(0),
         input_builder{}.write_values(1, toggle_partition, wait).write_duration(200ms),
         input_builder{}
             .write_values(5, command, native_mutator::command_type::service, 2, command,
                           native_mutator::command_type::change_keys, 4, wait)
             .write_duration(200ms)});
}

}  // namespace

const target native_target{"native", run_mutator<native_mutator>, make_native_seeds};

}  // namespace systole::fuzz
