#include "tools/systoled/config/io.hpp"

#include <unistd.h>

namespace systole {
namespace {

std::vector<unsigned> read_cores(const config_table& io) {
    const long core_count = sysconf(_SC_NPROCESSORS_CONF);
    std::vector<unsigned> cores;
    io.for_each_element<toml::value<std::int64_t>>("cores", "cores = [1]", [&](const auto& core) {
        if (*core < 0 || *core >= core_count) {
            io.throw_error("cores", fmt::format("this machine has no core {}; choose from 0 to {}", *core,
                                                core_count - 1));
        }
        if (std::ranges::count(cores, *core) > 0)
            io.throw_error("cores",
                           fmt::format("core {} is listed twice; each shard needs a separate core", *core));
        cores.push_back(static_cast<unsigned>(*core));
    });
    if (cores.size() > shm::max_shards)
        io.throw_error("cores",
                       fmt::format("a node has at most {} shards; list fewer cores", shm::max_shards));
    return cores;
}

class table_option_reader final : public drivers::option_reader {
public:
    explicit table_option_reader(const config_table& table) : table_{&table} {}

    [[nodiscard]] std::string get_string(std::string_view key, std::string_view example) const override {
        return table_->get<std::string>(key, example).value_or("");
    }
    [[nodiscard]] std::optional<std::int64_t> get_integer(std::string_view key, std::int64_t min_value,
                                                          std::int64_t max_value) const override {
        return table_->get_integer(key, min_value, max_value);
    }
    [[nodiscard]] std::vector<std::string> get_strings(std::string_view key,
                                                       std::string_view example) const override {
        std::vector<std::string> values;
        table_->for_each_element<toml::value<std::string>>(
            key, example, [&](const auto& value) { values.push_back(*value); });
        return values;
    }

private:
    const config_table* table_;
};

const drivers::driver_type& read_driver_type(const config_table& io) {
    const auto types = drivers::get_driver_types();
    const auto name = io.get<std::string>("driver", fmt::format("{:?}", types.front().name));
    std::vector<std::string> choices;
    for (const drivers::driver_type& type : types) {
        if (!name || *name == type.name) return type;
        choices.push_back(fmt::format("{:?}", type.name));
    }
    io.throw_error("driver",
                   fmt::format("unknown driver {:?}; use {}", name.value_or(""), fmt::join(choices, " or ")));
}

drivers::ip_stack_settings read_ip_stack(const config_table& table, const net::ip_address& listen_address) {
    const bool is_v4 = listen_address.is_v4();
    drivers::ip_stack_settings stack;
    stack.prefix_length = static_cast<unsigned>(
        table.get_integer("prefix_length", 0, is_v4 ? 32 : 128).value_or(is_v4 ? 24 : 64));
    stack.gateway = table.get_parsed("gateway", "\"192.0.2.254\"", net::parse_address);
    if (stack.gateway &&
        (stack.gateway->is_v4() != is_v4 || !stack.is_on_link(listen_address, *stack.gateway))) {
        table.throw_error(
            "gateway", "the gateway is outside the listen address's network; correct it or `prefix_length`");
    }
    stack.vlan = static_cast<std::uint16_t>(table.get_integer("vlan", 1, 4094).value_or(0));
    return stack;
}

/// Reads [io.NAME] of the driver `type` into `io`. If `io` selects another driver, only checks the keys.
void read_driver_table(const config_table& io_table, const drivers::driver_type& type, io_settings& io) {
    const std::string title = fmt::format("[io.{}]", type.name);
    const bool is_selected = &type == io.driver;
    if (is_selected && !type.required_key.empty() && !io_table.contains(type.name)) {
        io_table.throw_error("driver",
                             fmt::format("the {0} driver needs a `{1}`; add {2} with {1} = {3}", type.name,
                                         type.required_key, title, type.required_key_example));
    }
    const config_table table = io_table.get_table(type.name, title, type.option_keys);
    if (!is_selected) return;
    if (!type.required_key.empty()) table.require_key(type.required_key, type.required_key_example);
    if (type.has_ip_stack) io.ip_stack = read_ip_stack(table, io.listen.address);
    if (type.read_options != nullptr) io.driver_options = type.read_options(table_option_reader{table});
}

}  // namespace

io_settings read_io(const config_table& root) {
    std::vector<std::string_view> keys{"driver", "listen", "cores"};
    for (const drivers::driver_type& type : drivers::get_driver_types()) {
        if (!type.option_keys.empty()) keys.push_back(type.name);
    }
    const auto table = root.get_table("io", "[io]", keys);
    io_settings io;
    io.listen = table.get_parsed("listen", "\"192.0.2.1:7380\"", to_endpoint).value_or(io.listen);
    io.cores = read_cores(table);
    io.driver = &read_driver_type(table);
    if (io.driver->has_ip_stack && io.listen.address.is_wildcard()) {
        table.throw_error(
            "listen",
            fmt::format(
                R"(the {} driver needs a specific listen address, not a wildcard; set one like listen = "192.0.2.1:7380" in [io])",
                io.driver->name));
    }
    for (const drivers::driver_type& type : drivers::get_driver_types()) read_driver_table(table, type, io);
    return io;
}

std::string get_unreachable_reason(const net::endpoint& peer, const io_settings& io) {
    const net::ip_address& listen_address = io.listen.address;
    if (peer.address.is_wildcard()) return "a peer needs a specific address, not a wildcard";
    if (io.ip_stack && peer.address.is_v4() != listen_address.is_v4()) {
        return fmt::format(
            "{} cannot be reached from {}; the {} driver supports the address family of `listen` only",
            to_text(peer), to_text(io.listen), io.driver->name);
    }
    if (peer.address.is_v4() != listen_address.is_v4() && listen_address != net::ip_address{}) {
        return fmt::format(
            "{} cannot be reached from {}; to use both IPv4 and IPv6, set listen = \"[::]:{}\"",
            to_text(peer), to_text(io.listen), io.listen.port);
    }
    if (io.ip_stack && !io.ip_stack->gateway && !io.ip_stack->is_on_link(listen_address, peer.address)) {
        return fmt::format("{} is outside {}/{}; set `gateway` or `prefix_length` in [io.{}]",
                           to_text(peer.address), to_text(listen_address), io.ip_stack->prefix_length,
                           io.driver->name);
    }
    return {};
}

destination require_reachable(destination target, const io_settings& io) {
    const std::string reason = target.host.empty() ? get_unreachable_reason(target.address, io) : "";
    if (!reason.empty()) throw std::invalid_argument{reason};
    return target;
}

}  // namespace systole
