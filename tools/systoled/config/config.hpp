#pragma once

#include <cassert>
#include <filesystem>

#include "drivers/driver_table.hpp"
#include "engine/control/node.hpp"
#include "tools/systoled/group/settings.hpp"
#include "tools/systoled/peers/destination.hpp"
#include "tools/systoled/services/settings.hpp"
#include "tools/systoled/telemetry/metrics_settings.hpp"

namespace systole {

inline constexpr std::size_t max_peers = 4'000'000;

/// The `[io]` table.
struct io_settings {
    net::endpoint listen{net::ip_address::from_v4(0), net::default_port};
    std::vector<unsigned> cores;  ///< one for each pinned shard; empty for one sleeping shard
    const drivers::driver_type* driver = &drivers::get_driver_types().front();
    std::optional<drivers::ip_stack_settings> ip_stack;  ///< set if `driver->has_ip_stack`
    std::any driver_options;                             ///< the result of `driver->read_options`

    [[nodiscard]] std::string_view get_driver_name() const noexcept { return driver->name; }
};

/// Returns why `peer` is unreachable with the settings `io`, or an empty string. Watching such a peer would
/// report a local configuration error as its failure.
std::string get_unreachable_reason(const net::endpoint& peer, const io_settings& io);

/// Returns `target`, or throws std::invalid_argument with the text of get_unreachable_reason().
destination require_reachable(destination target, const io_settings& io);

/// The `[discovery]` table.
struct discovery_settings {
    std::vector<destination> monitors;  ///< The monitors with which this node enrols.
    std::size_t max_enrolled = 0;
    duration forget_after = 24h;
};

/// A validated configuration file (see docs/configuration.md).
struct config {
    /// The value and line of a top-level key that cannot change without a restart.
    struct static_setting {
        std::string text;
        std::uint32_t line;
    };

    std::filesystem::path file;
    std::string name;
    std::vector<net::cluster_key> keys;  ///< One or two; empty only with `insecure = true`.
    io_settings io;
    std::vector<peer_settings> peers;
    bfd_settings bfd_defaults;  ///< Has no addresses.
    peer_settings defaults;     ///< For peers added at run time.
    std::optional<group_settings> group;
    std::optional<metrics_settings> metrics;
    std::optional<std::size_t> capacity;  ///< Maximum number of native peers.
    service_settings services;
    access_list control;
    discovery_settings discovery;
    std::map<std::string, static_setting> static_settings;

    [[nodiscard]] net::key_ring make_key_ring() const {
        assert(keys.size() <= 2);
        return net::key_ring{keys.empty() ? net::cluster_key{} : keys[0],
                             keys.size() > 1 ? std::optional{keys[1]} : std::nullopt};
    }

    /// The number of slots for native peers beyond the configured ones.
    [[nodiscard]] std::size_t get_spare_slot_count() const;
};

/// An invalid configuration. The message has the form "FILE:LINE: cause; fix".
struct config_error : std::runtime_error {
    using std::runtime_error::runtime_error;

    /// Replaces control characters in `message`, which may quote the file, with '?'.
    static config_error from_location(std::string_view file, std::uint32_t line, std::string message) {
        std::ranges::replace_if(message, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
        return config_error{std::string{file} + ':' + std::to_string(std::max(line, 1U)) + ": " + message};
    }
};

/// Reads and validates `path` and the files that it names. Throws config_error if any is invalid, and another
/// std::exception if memory is insufficient.
config read_config(const std::filesystem::path& path);

}  // namespace systole
