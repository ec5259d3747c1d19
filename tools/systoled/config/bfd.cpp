#include "tools/systoled/config/bfd.hpp"

#include <net/if.h>
#include <sodium/utils.h>

#include "tools/systoled/config/io.hpp"
#include "tools/systoled/config/key_file.hpp"

namespace systole {
namespace {

/// Returns the single line of `file` as bytes, decoding it if it starts with "hex:".
std::vector<std::uint8_t> read_secret(const std::filesystem::path& file) {
    const std::string contents = read_private_file(file);
    std::string_view text = contents;
    if (constexpr std::string_view bom = "\xef\xbb\xbf"; text.starts_with(bom))
        text.remove_prefix(bom.size());
    text = text.substr(0, text.find_last_not_of("\r\n") + 1);
    if (text.find_first_of(std::string_view{"\r\n\0", 3}) != std::string_view::npos)
        throw std::invalid_argument{file.string() + " must contain only the secret, as one line of UTF-8"};
    std::vector<std::uint8_t> secret{text.begin(), text.end()};
    if (constexpr std::string_view hex_prefix = "hex:"; text.starts_with(hex_prefix)) {
        text.remove_prefix(hex_prefix.size());
        std::size_t length = 0;
        if (sodium_hex2bin(secret.data(), secret.size(), text.data(), text.size(), " :", &length, nullptr) !=
            0)
            throw std::invalid_argument{file.string() + " needs pairs of hexadecimal digits after \"hex:\""};
        secret.resize(length);
    }
    return secret;
}

bfd::auth_type to_auth_type(const std::string& text) {
    const auto* const type_name = std::ranges::find(bfd::auth_type_names, text);
    if (type_name == bfd::auth_type_names.end()) {
        throw std::invalid_argument{
            fmt::format("unknown type {:?}; use {}", text, fmt::join(bfd::auth_type_names, ", "))};
    }
    return static_cast<bfd::auth_type>(type_name - bfd::auth_type_names.begin());
}

}  // namespace

bfd_reader::bfd_reader(const config_table& root, const io_settings& io, std::filesystem::path directory)
    : io_{&io}, directory_{std::move(directory)} {
    const auto defaults_table =
        root.get_table("defaults", "[defaults]", {"interval", "detector", "speedup", "services", "bfd"});
    defaults_ =
        read_options(defaults_table.get_table("bfd", "[defaults.bfd]",
                                              {"interval", "receive_interval", "multiplier", "multihop",
                                               "min_ttl", "passive", "auth", "auth_keys"}),
                     {});
}

config_table bfd_reader::make_peer_table(const toml::table& entry) {
    return {entry,
            "a BFD [[peer]]",
            {"name", "protocol", "address", "local_address", "interface", "point_to_point", "interval",
             "receive_interval", "multiplier", "multihop", "min_ttl", "passive", "auth", "auth_keys"}};
}

bfd_settings bfd_reader::options::make_settings(duration default_interval) const {
    const duration tx_interval = interval.value_or(default_interval);
    return {
        {.remote = {{}, is_multihop ? bfd::multihop_port : bfd::single_hop_port},
         .min_ttl = is_multihop ? multihop_min_ttl : bfd::max_ttl},
        {std::chrono::round<bfd::microseconds>(tx_interval),
         std::chrono::round<bfd::microseconds>(receive_interval.value_or(tx_interval)), detect_multiplier},
        is_passive,
        auth};
}

bfd_settings bfd_reader::get_defaults(duration interval) const { return defaults_.make_settings(interval); }

bfd_reader::options bfd_reader::read_options(const config_table& table, options inherited_options) {
    options result = std::move(inherited_options);
    if (table.contains("interval"))
        result.interval = table.get_duration("interval", min_bfd_interval, max_bfd_interval);
    if (table.contains("receive_interval"))
        result.receive_interval = table.get_duration("receive_interval", min_bfd_interval, max_bfd_interval);
    result.detect_multiplier =
        static_cast<std::uint8_t>(table.get_integer("multiplier", 1, 255).value_or(result.detect_multiplier));
    result.is_multihop = table.get<bool>("multihop", "true").value_or(result.is_multihop);
    result.is_passive = table.get<bool>("passive", "true").value_or(result.is_passive);
    result.multihop_min_ttl =
        static_cast<std::uint8_t>(table.get_integer("min_ttl", 1, 255).value_or(result.multihop_min_ttl));
    if (table.contains("auth") || table.contains("auth_keys")) result.auth = read_auth(table);
    return result;
}

std::shared_ptr<const bfd::authentication> bfd_reader::read_auth(const config_table& table) {
    constexpr std::string_view example = R"([{ id = 1, file = "router.key" }])";
    table.require_key("auth", "\"meticulous-sha1\"");
    bfd::authentication auth{*table.get_parsed("auth", "\"meticulous-sha1\"", to_auth_type)};
    if (auth.type == bfd::auth_type::none) {
        if (table.contains("auth_keys"))
            table.throw_error("auth_keys", "auth = \"none\" takes no keys; remove one of the two");
        return nullptr;
    }
    table.for_each_element<toml::table>(
        "auth_keys", fmt::format("auth_keys = {}", example), [&](const auto& entry) {
            const config_table key_table{entry, "a key of `auth_keys`", {"id", "file"}};
            bfd::auth_key key = read_key(key_table, auth.type);
            if (std::ranges::count(auth.keys, key.id, &bfd::auth_key::id) > 0)
                key_table.throw_error("id", fmt::format("two keys have id {}; change one", key.id));
            auth.keys.push_back(std::move(key));
        });
    if (auth.keys.empty())
        table.throw_error("auth", fmt::format("`auth` needs a key; add auth_keys = {}", example));
    return std::make_shared<const bfd::authentication>(std::move(auth));
}

bfd::auth_key bfd_reader::read_key(const config_table& table, bfd::auth_type type) {
    table.require_key("id", "1");
    table.require_key("file", "\"router.key\"");
    return {static_cast<std::uint8_t>(*table.get_integer("id", 0, 255)),
            *table.get_parsed("file", "\"router.key\"", [&](const std::string& file) {
                std::vector<std::uint8_t>& secret = secrets_by_file_[file];
                if (secret.empty()) secret = read_secret(directory_ / file);
                if (secret.empty() || secret.size() > get_max_secret_size(type)) {
                    throw std::invalid_argument{
                        fmt::format("the secret in {} has {} bytes; this type takes 1 to {}", file,
                                    secret.size(), get_max_secret_size(type))};
                }
                return secret;
            })};
}

void bfd_reader::read(const config_table& table, peer_settings& peer) {
    const options peer_options = read_options(table, defaults_);
    if (peer_options.interval.value_or(peer.interval) < min_bfd_interval)
        table.throw_error("interval",
                          "the interval of [defaults] is too short for BFD; set one of at least 1ms here");
    if (table.contains("min_ttl") && !peer_options.is_multihop)
        table.throw_error("min_ttl",
                          "a single hop always needs a TTL of 255; remove `min_ttl` or set multihop = true");
    bfd_settings session = peer_options.make_settings(peer.interval);
    read_addresses(table, session.path);
    check_path(table, session.path);
    peer = make_bfd_peer(std::move(peer.name), std::move(session));
}

peer_settings bfd_reader::make_requested_peer(const shm::peer_request& request, bfd_settings session,
                                              const io_settings& io) {
    if (!request.detector.view().empty() || request.watches_services != 0)
        throw config_error{
            "a BFD peer negotiates its timeout and has no services; leave out --detector and --services"};
    const duration interval =
        request.interval != 0ns ? request.interval : duration{session.timers.desired_min_tx_interval};
    if (interval < min_bfd_interval || interval > max_bfd_interval)
        throw config_error{"a BFD peer's interval must be from 1ms to 60s; set --interval"};
    if (request.interval != 0ns)
        session.timers.desired_min_tx_interval = session.timers.required_min_rx_interval =
            std::chrono::round<bfd::microseconds>(interval);
    const toml::table entry{{"address", request.address.view()}};
    const config_table table = make_peer_table(entry);
    bfd_reader reader{io};
    reader.read_addresses(table, session.path);
    reader.check_path(table, session.path);
    return make_bfd_peer(std::string{request.name.view()}, std::move(session));
}

void bfd_reader::read_addresses(const config_table& table, bfd_path& path) const {
    table.require_key("address", "\"192.0.2.2\"");
    auto interface_name = table.get<std::string>("interface", "\"eth0\"");
    const char* const interface_key = interface_name ? "interface" : "address";
    path.remote = *table.get_parsed("address", "\"192.0.2.2\"", [&](const std::string& text) {
        const auto zone_offset = text.find('%');
        if (zone_offset != std::string::npos) {
            if (interface_name)
                throw std::invalid_argument{
                    "both `interface` and the address specify an interface; remove one"};
            interface_name = text.substr(zone_offset + 1);
        }
        const net::endpoint remote = net::parse_endpoint(text.substr(0, zone_offset), path.remote.port);
        if (remote.port != path.remote.port)
            throw std::invalid_argument{
                "BFD uses fixed ports; leave the port out, and set `multihop` for 4784"};
        return remote;
    });

    const bool is_v4 = path.remote.address.is_v4();
    const net::ip_address& listen_address = io_->listen.address;
    const net::ip_address wildcard_address = is_v4 ? net::ip_address::from_v4(0) : net::ip_address{};
    const bool is_listen_address_usable =
        listen_address.is_v4() == is_v4 &&
        (listen_address.is_link_local() || !path.remote.address.is_link_local());
    path.local = table.get_parsed("local_address", "\"192.0.2.1\"", net::parse_address)
                     .value_or(is_listen_address_usable ? listen_address : wildcard_address);

    if (interface_name && io_->ip_stack)
        table.throw_error(
            interface_key,
            fmt::format("the {} driver has a single port; leave the interface out", io_->get_driver_name()));
    if (interface_name) path.ifindex = if_nametoindex(interface_name->c_str());
    if (interface_name && path.ifindex == 0)
        table.throw_error(interface_key,
                          fmt::format("this host has no interface {:?}; see `ip link`", *interface_name));
    path.is_point_to_point = table.get<bool>("point_to_point", "true").value_or(false);
}

// The IP stack has no routing table, so the only known on-link prefix is that of the listen address.
void bfd_reader::check_ip_stack_path(const config_table& table, const bfd_path& path) const {
    const net::ip_address& listen_address = io_->listen.address;
    if (path.local.is_wildcard()) {
        table.throw_error(
            "address",
            fmt::format(
                "the listen address {} cannot be the source address for this neighbour; add `local_address`",
                to_text(listen_address)));
    }
    if (io_->ip_stack->is_on_link(listen_address, path.remote.address)) return;
    const std::string error_prefix = fmt::format("{} is outside {}/{}", to_text(path.remote.address),
                                                 to_text(listen_address), io_->ip_stack->prefix_length);
    if (path.is_multihop() && !io_->ip_stack->gateway)
        table.throw_error("address", fmt::format("{}; set `gateway` or `prefix_length` in [io.{}]",
                                                 error_prefix, io_->get_driver_name()));
    if (!path.is_multihop() && path.local == listen_address && !path.is_point_to_point)
        table.throw_error("address",
                          error_prefix + "; set multihop = true, or a `local_address` in its network");
}

void bfd_reader::check_path(const config_table& table, const bfd_path& path) {
    const net::ip_address& remote = path.remote.address;
    if (remote.is_wildcard()) table.throw_error("address", "a peer's address must not be a wildcard");
    if (path.local == remote)
        table.throw_error("address", "that is this node's own address; give the neighbour's");
    if (path.local.is_v4() != remote.is_v4())
        table.throw_error("local_address", "`local_address` and `address` must both be IPv4 or both IPv6");
    if (path.is_point_to_point && path.is_multihop())
        table.throw_error("point_to_point",
                          "a point-to-point link is a single hop; remove `multihop` or `point_to_point`");
    if (io_->ip_stack) {
        check_ip_stack_path(table, path);
    } else if (path.ifindex == 0 &&
               (remote.is_link_local() || path.local.is_link_local() || path.is_point_to_point)) {
        table.throw_error("address",
                          "a link-local or point-to-point session needs an interface; add a line like "
                          "interface = \"eth0\"");
    }
    const auto [existing_entry, is_new] =
        line_by_session_.emplace(bfd_path_index::key::from_path(path), table.get_line("address"));
    if (!is_new) {
        table.throw_error("address",
                          fmt::format("the BFD peer on line {} has the same addresses; remove one, or "
                                      "distinguish them by `local_address`, `interface` or `multihop`",
                                      existing_entry->second));
    }
}

}  // namespace systole
