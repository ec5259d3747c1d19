#pragma once

#include <unordered_map>

#include "engine/shm/local_messages.hpp"
#include "tools/systoled/config/table.hpp"

namespace systole {

/// Reads the BFD peers of one configuration (see docs/bfd.md). Invalid settings throw config_error.
class bfd_reader {
public:
    /// Reads [defaults.bfd] from `root`. Key files are relative to `directory`. `io` must outlive the reader.
    bfd_reader(const config_table& root, const io_settings& io, std::filesystem::path directory);

    static bool is_bfd(const toml::table& entry) { return entry["protocol"] == "bfd"; }

    /// Wraps the [[peer]] table `entry`, rejecting keys that a BFD peer does not have.
    static config_table make_peer_table(const toml::table& entry);

    /// Sets all fields of `peer` but its name from `table`. On entry, `peer.interval` is that of [defaults].
    void read(const config_table& table, peer_settings& peer);

    /// Returns [defaults.bfd] as session settings without addresses. `interval` applies if that table sets
    /// none.
    [[nodiscard]] bfd_settings get_defaults(duration interval) const;

    /// Returns the peer that `systole peer add --protocol bfd` requests, with the settings `session` and the
    /// checks of a [[peer]] table. Throws config_error, without a file or line.
    static peer_settings make_requested_peer(const shm::peer_request& request, bfd_settings session,
                                             const io_settings& io);

private:
    explicit bfd_reader(const io_settings& io) : io_{&io} {}

    /// The keys that both [defaults.bfd] and [[peer]] accept.
    struct options {
        std::optional<duration> interval;
        std::optional<duration> receive_interval;
        std::uint8_t detect_multiplier = 3;
        bool is_multihop = false;
        bool is_passive = false;
        std::uint8_t multihop_min_ttl = 0;
        std::shared_ptr<const bfd::authentication> auth;

        [[nodiscard]] bfd_settings make_settings(duration default_interval) const;
    };

    options read_options(const config_table& table, options inherited_options);
    std::shared_ptr<const bfd::authentication> read_auth(const config_table& table);
    bfd::auth_key read_key(const config_table& table, bfd::auth_type type);
    void read_addresses(const config_table& table, bfd_path& path) const;
    void check_ip_stack_path(const config_table& table, const bfd_path& path) const;
    void check_path(const config_table& table, const bfd_path& path);

    const io_settings* io_;
    std::filesystem::path directory_;
    std::map<std::string, std::vector<std::uint8_t>> secrets_by_file_;
    std::unordered_map<bfd_path_index::key, std::uint32_t, bfd_path_index::key::hash> line_by_session_;
    options defaults_;
};

}  // namespace systole
