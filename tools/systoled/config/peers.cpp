#include "tools/systoled/config/peers.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include "engine/os/memory.hpp"
#include "tools/systoled/config/bfd.hpp"
#include "tools/systoled/peers/address_range.hpp"
#include "tools/systoled/peers/peer_list.hpp"

namespace systole {
namespace {

constexpr std::uint64_t max_window_bytes = 16ULL << 30;
constexpr const char* window_limit_message =
    "the detectors' windows exceed 16 GiB; choose a smaller `window`";

class peers_reader {
public:
    peers_reader(const config_table& root, config& output)
        : output_{&output}, bfd_reader_{root, output.io, output.file.parent_path()} {
        read_monitoring_options(
            root.get_table("defaults", "[defaults]", {"interval", "detector", "speedup", "services", "bfd"}),
            output.defaults);
        output.bfd_defaults = bfd_reader_.get_defaults(output.defaults.interval);
        file_paths_.push_back(output.file.string());
    }

    void read_peer(const toml::table& entry) {
        const bool is_bfd = bfd_reader::is_bfd(entry);
        const config_table table = is_bfd ? bfd_reader::make_peer_table(entry)
                                          : config_table{entry,
                                                         "a native [[peer]]",
                                                         {"name", "address", "protocol", "interval",
                                                          "detector", "speedup", "services"}};
        peer_settings peer = output_->defaults;
        peer.name = read_name(table, net::is_peer_name);
        std::uint32_t window_size = 0;
        if (is_bfd) {
            bfd_reader_.read(table, peer);
        } else {
            if (table.get<std::string>("protocol", "\"native\"").value_or("native") != "native")
                table.throw_error("protocol", "unknown protocol; use \"native\" or \"bfd\"");
            table.require_key("address", "\"192.0.2.2:7380\"");
            set_destination(peer,
                            *table.get_parsed("address", "\"192.0.2.2:7380\"", [&](const std::string& text) {
                                return require_reachable(destination::parse(text), output_->io);
                            }));
            window_size = read_monitoring_options(table, peer);
        }
        try {
            add_peer(std::move(peer), window_size, {0, table.get_line("name")});
        } catch (const std::invalid_argument& error) {
            table.throw_error("name", error.what());
        }
    }

    void read_fleet(const toml::table& entry) {
        const config_table table{
            entry,
            "a [[fleet]]",
            {"file", "range", "name", "first_number", "port", "interval", "detector", "speedup", "services"}};
        if (table.contains("file") == table.contains("range"))
            table.throw_error("range",
                              R"(a [[fleet]] needs either file = "hosts.txt" or range = "192.0.2.0/24")");
        peer_settings peer_template = output_->defaults;
        const std::uint32_t window_size = read_monitoring_options(table, peer_template);
        const auto port =
            static_cast<std::uint16_t>(table.get_integer("port", 1, 65'535).value_or(net::default_port));
        if (table.contains("range")) return read_range(table, peer_template, window_size, port);

        for (const std::string_view key : {"name", "first_number"}) {
            if (table.contains(key))
                table.throw_error(
                    key,
                    fmt::format("`{}` requires `range`; with `file`, the names come from the file", key));
        }
        const auto path = output_->file.parent_path() / *table.get<std::string>("file", "\"hosts.txt\"");
        const auto file_index = static_cast<std::uint32_t>(file_paths_.size());
        file_paths_.push_back(path.string());
        try {
            read_peer_list(path, [&](const peer_list_entry& row) {
                peer_settings peer = peer_template;
                auto [name, target] = row.parse(port);
                peer.name = std::move(name);
                set_destination(peer, require_reachable(std::move(target), output_->io));
                add_peer(std::move(peer), window_size, {file_index, row.line});
            });
        } catch (const std::system_error& error) {
            table.throw_error("file", error.what());
        }
    }

private:
    struct file_location {
        std::uint32_t file_index;
        std::uint32_t line;
    };

    /// Reads the keys common to [defaults], [[peer]] and [[fleet]] into `peer`, and returns the size of its
    /// detector's window. Each distinct detector is parsed once.
    std::uint32_t read_monitoring_options(const config_table& table, peer_settings& peer) {
        const auto interval =
            table.get_duration("interval", native::min_heartbeat_interval, native::max_heartbeat_interval);
        peer.interval = std::chrono::round<native::microseconds>(interval.value_or(peer.interval));
        peer.detector = table.get<std::string>("detector", "\"phi:threshold=8\"").value_or(peer.detector);
        peer.speedup = static_cast<std::uint8_t>(table.get_integer("speedup", 1, 100).value_or(peer.speedup));
        peer.watches_services = table.get<bool>("services", "true").value_or(peer.watches_services);
        const auto [cache_entry, is_new] = window_sizes_.try_emplace({peer.interval, peer.detector});
        try {
            if (is_new) cache_entry->second = detect::spec{peer.detector, peer.interval}.window();
        } catch (const std::invalid_argument& error) {
            table.throw_error(table.contains("detector") ? "detector" : "interval",
                              fmt::format("detector: {}", error.what()));
        }
        return cache_entry->second;
    }

    void read_range(const config_table& table, const peer_settings& peer_template, std::uint32_t window_size,
                    std::uint16_t port) {
        const std::string name_pattern = table.get<std::string>("name", "\"web-{n}\"").value_or("{address}");
        const std::int64_t first_number = table.get_integer("first_number", 0, 1'000'000'000).value_or(1);
        const address_range range = *table.get_parsed("range", "\"192.0.2.0/24\"", address_range::parse);
        if (range.size > max_peers - output_->peers.size())
            table.throw_error("range",
                              fmt::format("a node watches at most {} peers; narrow the range", max_peers));
        if (window_bytes_ + range.size * 4 * window_size > max_window_bytes)
            table.throw_error("range", window_limit_message);
        for (std::uint32_t index = 0; index < range.size; ++index) {
            peer_settings peer = peer_template;
            peer.name = boost::replace_all_copy(name_pattern, "{n}", std::to_string(first_number + index));
            if (peer.name.find('{') != std::string::npos)
                boost::replace_all(peer.name, "{address}", to_text(range[index]));
            try {
                set_destination(peer, require_reachable({{range[index], port}}, output_->io));
                add_peer(std::move(peer), window_size, {0, table.get_line("range")});
            } catch (const std::invalid_argument& error) {
                table.throw_error("range",
                                  fmt::format(R"({} (a range's `name` is like "web-{{n}}" or "{{address}}"))",
                                              error.what()));
            }
        }
    }

    static void set_destination(peer_settings& peer, destination target) {
        peer.address = target.address;
        peer.host = std::move(target.host);
    }

    /// Throws std::invalid_argument for an invalid or duplicate name, or if a limit is exceeded.
    void add_peer(peer_settings peer, std::uint32_t window_size, file_location location) {
        if (!net::is_peer_name(peer.name))
            throw std::invalid_argument{
                fmt::format("{:?} is not a valid name; {}", peer.name, net::name_rule)};
        if (output_->peers.size() == max_peers)
            throw std::invalid_argument{fmt::format("a node watches at most {} peers", max_peers)};
        // Include the reallocation of each container that is full.
        const std::size_t peer_count = output_->peers.size();
        os::require_memory(
            {sizeof peer + 2 * peer.name.size() + peer.host.size() + peer.detector.size() +
             (peer_count == output_->peers.capacity() ? 2 * peer_count * sizeof peer : 0) +
             (peer_count == location_by_name_.max_load() ? 3 * peer_count * sizeof *location_by_name_.begin()
                                                         : 0)});
        if (const auto [existing_entry, is_new] = location_by_name_.emplace(peer.name, location); !is_new) {
            const auto [file_index, line] = existing_entry->second;
            throw std::invalid_argument{fmt::format(
                "duplicate peer \"{}\", first named on line {}{}; remove or rename one", peer.name, line,
                file_index == location.file_index ? "" : " of " + file_paths_[file_index])};
        }
        window_bytes_ += std::uint64_t{4} * window_size;
        if (window_bytes_ > max_window_bytes) throw std::invalid_argument{window_limit_message};
        output_->peers.push_back(std::move(peer));
    }

    config* output_;
    bfd_reader bfd_reader_;
    std::map<std::pair<duration, std::string>, std::uint32_t> window_sizes_;
    std::vector<std::string> file_paths_;
    boost::unordered_flat_map<std::string, file_location> location_by_name_;
    std::uint64_t window_bytes_ = 0;
};

}  // namespace

std::string read_name(const config_table& table, bool (*is_valid)(std::string_view) noexcept) {
    table.require_key("name", "\"db1\"");
    std::string name = *table.get<std::string>("name", "\"db1\"");
    if (!is_valid(name))
        table.throw_error("name", fmt::format("{:?} is not a valid name; {}", name, net::name_rule));
    return name;
}

void read_peers(const config_table& root, config& output) {
    peers_reader reader{root, output};
    root.for_each_element<toml::table>("peer", "[[peer]] above each peer",
                                       [&](const toml::table& entry) { reader.read_peer(entry); });
    root.for_each_element<toml::table>("fleet", "[[fleet]] above each fleet",
                                       [&](const toml::table& entry) { reader.read_fleet(entry); });
}

}  // namespace systole
