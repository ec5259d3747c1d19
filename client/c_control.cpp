#include "client/c_boundary.hpp"
#include "client/peer_requests.hpp"
#include "engine/shm/name_index.hpp"

using namespace systole;
using namespace systole::client;

namespace {

static_assert(SYSTOLE_ORIGIN_MEMBER == shm::peer_origin_names.size() - 1);

std::string_view to_string_view(const char* text) noexcept { return text != nullptr ? text : ""; }

int send_request(systole_node& node, const shm::peer_request& request) {
    // The connection is reused across calls, unless the daemon has closed it.
    if (node.control_connection && node.control_connection->is_closed()) node.control_connection.reset();
    if (!node.control_connection)
        node.control_connection.emplace(
            daemon_address::from_node(node.mapping.get_node_name(), shm::control_socket));
    node.control_connection->send_request(request);
    return 0;
}

}  // namespace

int systole_add_peer(systole_node* node, const char* name, const char* address,
                     const systole_peer_options* options) {
    return catch_exceptions([&] {
        const systole_peer_options peer_options = options != nullptr ? *options : systole_peer_options{};
        return send_request(
            *node, make_add_request(name, address, duration{peer_options.interval_ns},
                                    to_string_view(peer_options.detector), peer_options.services != 0));
    });
}

int systole_remove_peer(systole_node* node, const char* name) {
    return catch_exceptions([&] { return send_request(*node, make_remove_request(name)); });
}

int systole_describe_peer(systole_node* node, systole_peer* peer, systole_peer_info* info) {
    return catch_exceptions([&] {
        systole_peer_state(node, peer);  // updates the handle if the engine has restarted
        const shm::segment& segment = node->mapping.get_segment();
        const shm::slot_id slot{peer->slot};
        const bool is_current_handle =
            peer->run == node->mapping.get_run_id() && peer->slot < segment.records.size();
        const auto label = is_current_handle ? read_label(segment, slot) : std::nullopt;
        if (!label || !label->is_listed || label->generation != peer->generation)
            throw client_error{ENOENT, "peer \"" +
                                           std::string{peer->name, strnlen(peer->name, sizeof peer->name)} +
                                           "\" has been removed"};
        if (static_cast<std::size_t>(label->origin) >= shm::peer_origin_names.size())
            throw make_corrupt_segment_error(node->mapping.get_node_name());
        *info = {.origin = static_cast<systole_origin>(label->origin),
                 .is_bfd = lookup_name(shm::protocol_names, label->protocol) == "bfd",
                 .interval_ns = shm::to_duration(segment.get_record(slot).announced_interval.get()).count()};
        if (!label->address.address.is_wildcard())
            to_text(label->address).copy(info->address, sizeof info->address - 1);
        return 0;
    });
}
