#include "tools/systoled/config/config.hpp"

#include <cassert>
#include <fstream>
#include <sstream>

#include "engine/os/memory.hpp"
#include "tools/systoled/config/access.hpp"
#include "tools/systoled/config/group.hpp"
#include "tools/systoled/config/io.hpp"
#include "tools/systoled/config/key_file.hpp"
#include "tools/systoled/config/metrics.hpp"
#include "tools/systoled/config/peers.hpp"

namespace systole {
namespace {

constexpr std::uintmax_t max_config_size = 512 << 20;

/// Slots for peers added at run time, unless `capacity` is set.
constexpr std::size_t default_spare_slots = 16'384;

std::vector<net::cluster_key> read_keys(const config_table& root, const std::filesystem::path& directory) {
    const bool is_insecure = root.get<bool>("insecure", "true").value_or(false);
    if (is_insecure && root.contains("key_file"))
        root.throw_error("insecure", "`insecure` and `key_file` contradict each other; remove one");
    if (!is_insecure && !root.contains("key_file")) {
        root.throw_error(
            "key_file",
            "no cluster key is configured; run `systole keygen cluster.key` and add key_file = "
            "\"cluster.key\" at "
            "the top, "
            "or set insecure = true to run without authentication, which allows forged heartbeats");
    }
    return root
        .get_parsed("key_file", "\"cluster.key\"",
                    [&](const std::string& file) { return read_key_file(directory / file); })
        .value_or(std::vector<net::cluster_key>{});
}

std::size_t count_native_peers(const config& settings) {
    return static_cast<std::size_t>(
        std::ranges::count(settings.peers, native::protocol, &peer_settings::protocol));
}

/// Before each read, checks that there is enough memory for the parser's representation of the data.
class memory_checked_filebuf : public std::filebuf {
    int_type underflow() override {
        constexpr std::size_t max_expansion_factor = 64;
        os::require_memory({max_expansion_factor * BUFSIZ});
        return std::filebuf::underflow();
    }
};

toml::table parse_file(const std::filesystem::path& path) {
    std::error_code size_error;
    const auto size = std::filesystem::file_size(path, size_error);
    if (size_error) throw config_error{fmt::format("{}: {}", path.string(), size_error.message())};
    if (size > max_config_size)
        throw config_error{path.string() + ": a configuration may have at most 512 MiB"};
    memory_checked_filebuf file;
    if (file.open(path, std::ios::in | std::ios::binary) == nullptr)
        throw config_error{fmt::format("{}: {}", path.string(), std::strerror(errno))};
    std::istream stream{&file};
    stream.exceptions(std::ios::badbit);
    try {
        return toml::parse(stream, path.string());
    } catch (const toml::parse_error& error) {
        if (stream.bad()) config_table::throw_error_at(error.source(), std::string{error.description()});
        config_table::throw_error_at(
            error.source(),
            fmt::format("{}; the file must be TOML in UTF-8, with strings and durations in quotes",
                        error.description()));
    }
}

}  // namespace

std::size_t config::get_spare_slot_count() const {
    const std::size_t configured_count = count_native_peers(*this);
    const std::size_t default_capacity =
        std::min(configured_count + discovery.max_enrolled + default_spare_slots, max_peers);
    assert(capacity.value_or(default_capacity) >= configured_count);
    return capacity.value_or(default_capacity) - configured_count;
}

config read_config(const std::filesystem::path& path) {
    const toml::table document = parse_file(path);
    const config_table root{document,
                            "the top of the file",
                            {"name", "key_file", "insecure", "io", "defaults", "peer", "fleet", "capacity",
                             "services", "control", "discovery", "group", "metrics"}};
    config result{path, read_name(root, net::is_simple_name), read_keys(root, path.parent_path()),
                  read_io(root)};
    read_peers(root, result);
    result.services = read_services(root);
    result.control = read_control(root);
    result.discovery = read_discovery(root, result.io);
    result.capacity = root.get_integer("capacity", 1, max_peers);
    if (const std::size_t required_capacity = count_native_peers(result) + result.discovery.max_enrolled;
        required_capacity > result.capacity.value_or(max_peers)) {
        root.throw_error(root.contains("capacity") ? "capacity" : "discovery",
                         fmt::format("the capacity is {} peers, but {} are configured or may enrol",
                                     result.capacity.value_or(max_peers), required_capacity));
    }
    for (const char* const key : {"name", "insecure", "io", "group", "metrics"})
        result.static_settings[key] = {(std::ostringstream{} << document[key]).str(), root.get_line(key)};
    result.group = read_group(root, result.name, path.parent_path());
    result.metrics = read_metrics(root);
    return result;
}

}  // namespace systole
