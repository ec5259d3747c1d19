#include "engine/protocols/native/module.hpp"

namespace systole {
namespace {

constexpr int max_shutdown_work_per_step = 1024;

}  // namespace

native_module::native_module(const protocol_context& context, const settings& module_settings,
                             net::random_stream& random, instant now)
    : counters_{&context.segment.shards[context.shard_index].counters},
      tx_queue_{&context.tx},
      slot_count_{context.table.capacity()},
      keys_{module_settings.keys},
      monitor_{context, keys_, module_settings.monitor, random.split()},
      sender_{add_service_lookup(module_settings.identities, context.shard_index == 0), context.tx, keys_,
              random.split(), now},
      enroller_{keys_, context.tx},
      discovery_handler_{context.segment, monitor_, keys_, context.tx, random.split()} {
    if (context.shard_index == 0 && module_settings.identities.max_services > 0)
        services_ =
            std::make_unique<local_services>(module_settings.identities.max_services, sender_, context.tx);
}

// Requests for services are steered to the first shard, which resolves `node/service` in its service table.
identity_table native_module::add_service_lookup(identity_table identities, bool is_first_shard) {
    if (!is_first_shard) identities.max_services = 0;
    if (identities.max_services == 0) return identities;
    identities.find = [this, find_node = std::move(identities.find)](std::string_view name) {
        const auto slash_position = name.find('/');
        const auto node = find_node(name.substr(0, slash_position));
        return node && slash_position != std::string_view::npos
                   ? services_->table.find(name.substr(slash_position + 1))
                   : node;
    };
    return identities;
}

void native_module::update_peer(const peer_change<peer_parameters>& change, instant now) noexcept {
    if (change.previous_address) monitor_.handle_address_change(change.peer, *change.previous_address, now);
    monitor_.update_parameters(change.peer, change.parameters, change.start_jitter, now);
}

void native_module::execute_command(const command& module_command, instant now) noexcept {
    if (const auto* const configure = std::get_if<native::configure_command>(&module_command)) {
        if (configure->keys.get_key_sets().size() > 1 ||
            configure->keys.get_primary_keys().stream_mac_key != keys_.get_primary_keys().stream_mac_key)
            monitor_.enable_key_fallback();
        keys_ = configure->keys;
        sender_.set_grace(configure->grace);
        discovery_handler_.set_enrolment_allowed(configure->allows_enrolment);
    } else if (const auto* const enrol = std::get_if<native::enrol_command>(&module_command)) {
        enroller_.set_monitor(enrol->monitor_index, enrol->monitor, enrol->node_name, now);
    } else if (const auto* const restart = std::get_if<native::restart_command>(&module_command)) {
        sender_.restart_identity(restart->identity);
    }
}

drop_reason native_module::handle_control_message(const net::rx_datagram& datagram, instant now) noexcept {
    if (const auto reason = native::check_header(datagram.payload); reason != drop_reason::none)
        return reason;
    if (native::is_stream_message(datagram.payload)) return drop_reason::unknown_stream;  // slot out of range
    switch (native::read_type(datagram.payload)) {
        case native::message_type::request: return sender_.handle_request(datagram, now);
        case native::message_type::offer: return discovery_handler_.handle_offer(datagram, now);
        case native::message_type::enrolment: return discovery_handler_.handle_enrolment(datagram, now);
        case native::message_type::invitation: return enroller_.handle_invitation(datagram);
        case native::message_type::challenge:
        case native::message_type::grant: {
            const auto peer = monitor_.find_target_peer(datagram.payload);
            return peer ? monitor_.handle_response(*peer, datagram, now) : drop_reason::unknown_stream;
        }
        default: return drop_reason::malformed;
    }
}

instant native_module::get_next_deadline() const noexcept {
    const instant services_deadline =
        services_ ? std::min(services_->table.get_next_deadline(), services_->offers.get_next_deadline())
                  : instant::max();
    return std::min({sender_.get_next_tx_time(), monitor_.get_next_request_time(),
                     enroller_.get_next_deadline(), services_deadline});
}

void native_module::begin_shutdown(duration grace) noexcept {
    shutdown_grace_ = grace;
    if (services_) services_->table.disable_hang_detection();
}

bool native_module::announce_shutdown(instant now) noexcept {
    for (int count = 0;
         count < max_shutdown_work_per_step && announced_identity_count_ < sender_.get_identity_count();
         ++count)
        sender_.announce_shutdown(identity_id{announced_identity_count_++}, shutdown_grace_, now);
    return announced_identity_count_ == sender_.get_identity_count() && !sender_.is_announcing();
}

bool native_module::release_peers(instant now) noexcept {
    for (int count = 0; count < max_shutdown_work_per_step && released_slot_count_ < slot_count_ &&
                        tx_queue_->get_low_priority_free_count() > 0;
         ++count)
        monitor_.remove(released_slot_count_++, now);
    return released_slot_count_ == slot_count_;
}

}  // namespace systole
