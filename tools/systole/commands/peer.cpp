#include <fmt/format.h>

#include "client/peer_requests.hpp"
#include "engine/shm/name_index.hpp"
#include "tools/systole/commands/command.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systoled/peers/peer_list.hpp"

namespace systole::cli {
namespace {

void print_confirmation(const common_options& global_options, std::string_view verb, std::size_t peer_count) {
    if (global_options.is_json_output) print_json_line({{verb, peer_count}});
}

struct peer_add_options {
    std::string name;
    std::string address;
    std::string peer_list_file;
    std::string detector;
    duration interval{};
    bool should_watch_services = false;
    std::string protocol{shm::protocol_names.front()};

    void send_add_request(client::daemon_connection& connection, std::string_view peer_name,
                          std::string_view peer_address) const {
        const auto protocol_index =
            std::ranges::find(shm::protocol_names, protocol) - shm::protocol_names.begin();
        connection.send_request(client::make_add_request(peer_name, peer_address, interval, detector,
                                                         should_watch_services,
                                                         static_cast<net::protocol_id>(protocol_index)));
    }
};

std::size_t add_peers_from_file(client::daemon_connection& connection, const peer_add_options& options) {
    // Validate the whole file first, so that a malformed row causes no peer to be added.
    read_peer_list(options.peer_list_file, [](const peer_list_entry& row) { row.parse(net::default_port); });
    std::size_t added_count = 0;
    read_peer_list(options.peer_list_file, [&](const peer_list_entry& row) {
        try {
            options.send_add_request(connection, row.parse(net::default_port).first, row.address);
            ++added_count;
        } catch (const client::client_error& failure) {
            throw std::invalid_argument{
                fmt::format("{}; the {} peer(s) on earlier rows were added", failure.what(), added_count)};
        }
    });
    return added_count;
}

void add_peer_add_command(CLI::App& peer_command, const common_options& global_options) {
    auto options = std::make_shared<peer_add_options>();
    auto* const command = peer_command.add_subcommand("add", "Watch a peer until the daemon restarts");
    auto* const name_option =
        command->add_option("NAME", options->name, "The peer's configured node name, or NODE/SERVICE");
    name_option->needs(
        command->add_option("ADDRESS", options->address, "An address or host name, with or without a port"));
    command
        ->add_option("--file", options->peer_list_file, "Add every peer in this list of names and addresses")
        ->type_name("FILE")
        ->excludes(name_option);
    add_duration_option(*command, "--interval", options->interval, "Heartbeat interval (as in [defaults])");
    command->add_option("--detector", options->detector, "Failure detector (as in [defaults])")
        ->type_name("SPEC");
    command
        ->add_option("--protocol", options->protocol,
                     "How the peer is watched; a BFD session uses [defaults.bfd]")
        ->check(
            CLI::IsMember(std::vector<std::string>{shm::protocol_names.begin(), shm::protocol_names.end()}));
    command->add_flag("--services", options->should_watch_services, "Also watch all of the peer's services");
    add_examples(*command,
                 {"systole peer add db3 192.0.2.3 --interval 20ms", "systole peer add --file hosts.txt"});
    command->callback([options, name_option, &global_options] {
        if (name_option->empty() && options->peer_list_file.empty())
            throw CLI::RequiredError{"NAME and ADDRESS, or --file,"};
        client::daemon_connection connection = connect_to_daemon(global_options.node);
        if (options->peer_list_file.empty())
            options->send_add_request(connection, options->name, options->address);
        print_confirmation(global_options, "added",
                           options->peer_list_file.empty() ? 1 : add_peers_from_file(connection, *options));
    });
}

void add_peer_remove_command(CLI::App& peer_command, const common_options& global_options) {
    auto names = std::make_shared<std::vector<std::string>>();
    auto* const command =
        peer_command.add_subcommand("remove", "Stop watching peers; a reload restores configured peers");
    command->add_option("PEER", *names, "Names of the peers to remove")->required();
    command->callback([names, &global_options] {
        client::daemon_connection connection = connect_to_daemon(global_options.node);
        for (const std::string& name : *names) connection.send_request(client::make_remove_request(name));
        print_confirmation(global_options, "removed", names->size());
    });
}

// Streams the rows, so that memory use is constant. Names and addresses need no JSON escaping.
void print_peer_list(const common_options& global_options) {
    const client::attachment node{global_options.node};
    const shm::segment& segment = node.get_segment();
    std::size_t name_width = 4;
    for (std::uint32_t cursor = 0; const auto peer = find_next_peer(segment, cursor);)
        name_width = std::max(name_width, peer->label.name.view().size());
    constexpr auto row_format = "{:{}}  {:21}  {:8}  {:>8}  {}\n";
    global_options.is_json_output
        ? fmt::print(R"({{"node":"{}","peers":[)", node.get_node_name())
        : fmt::print(row_format, "PEER", name_width, "ADDRESS", "PROTOCOL", "INTERVAL", "ORIGIN");
    const char* separator = "";
    for (std::uint32_t cursor = 0; const auto peer = find_next_peer(segment, cursor);) {
        const shm::peer_label& label = peer->label;
        const std::string address =
            label.address.address.is_wildcard() ? "unresolved" : to_text(label.address);
        const std::string_view protocol = lookup_name(shm::protocol_names, label.protocol);
        const duration interval = std::chrono::round<std::chrono::microseconds>(
            segment.get_record(peer->slot).announced_interval.get());
        const std::string_view origin = lookup_name(shm::peer_origin_names, label.origin);
        if (global_options.is_json_output) {
            fmt::print(R"({}{{"name":"{}","address":"{}","protocol":"{}","interval_ns":{},"origin":"{}"}})",
                       std::exchange(separator, ","), label.name.view(), address, protocol, interval.count(),
                       origin);
        } else {
            fmt::print(row_format, label.name.view(), name_width, address, protocol, to_text(interval),
                       origin);
        }
    }
    if (global_options.is_json_output) fmt::print("]}}\n");
    flush_output();
}

}  // namespace

void add_peer_command(CLI::App& app, const common_options& global_options) {
    auto* const peer_command = app.add_subcommand("peer", "Add, remove or list the peers of a running node");
    peer_command->require_subcommand(1);
    add_peer_add_command(*peer_command, global_options);
    add_peer_remove_command(*peer_command, global_options);
    peer_command->add_subcommand("list", "List the peers with their address, protocol, interval and origin")
        ->callback([&global_options] { print_peer_list(global_options); });
}

}  // namespace systole::cli
