#pragma once

#include <any>
#include <string>

#include "drivers/driver.hpp"
#include "drivers/ip_stack/settings.hpp"
#include "engine/net/listener.hpp"

namespace systole::drivers {

/// The arguments with which every driver is opened.
struct driver_settings {
    std::span<const net::transport> transports;  ///< must outlive the driver
    net::endpoint listen;
    std::size_t shard_count = 1;
    std::size_t neighbour_capacity = 0;  ///< the maximum number of hosts that the node exchanges packets with
    ip_stack_settings ip_stack;          ///< used if `driver_type::has_ip_stack`
    std::any options;                    ///< the result of `driver_type::read_options`
};

/// A driver's table in the configuration file, [io.NAME]. For an invalid value, each function throws an
/// error with the file and line. `example` is a valid value in TOML syntax, for that error's message.
class option_reader {
public:
    virtual ~option_reader() = default;

    [[nodiscard]] virtual std::string get_string(std::string_view key, std::string_view example) const = 0;
    [[nodiscard]] virtual std::optional<std::int64_t> get_integer(std::string_view key,
                                                                  std::int64_t min_value,
                                                                  std::int64_t max_value) const = 0;
    /// A missing key reads as an empty list.
    [[nodiscard]] virtual std::vector<std::string> get_strings(std::string_view key,
                                                               std::string_view example) const = 0;
};

/// One entry in the table of drivers: what the configuration, the daemon and `systole doctor` need to know.
struct driver_type {
    std::string_view name;  ///< the value of `driver` in [io]

    /// Opens the device. Throws std::runtime_error with the cause and the fix.
    queue_set (*open)(const driver_settings& settings);

    /// The driver frames packets with `ip_stack` instead of the kernel. It then has one link, needs a
    /// specific listen address, and takes `prefix_length`, `gateway` and `vlan` from [io.NAME].
    bool has_ip_stack = false;

    std::span<const std::string_view> option_keys;  ///< of [io.NAME]; empty if there is no such table
    std::string_view required_key;                  ///< empty if [io.NAME] may be omitted
    std::string_view required_key_example;          ///< in TOML syntax
    std::any (*read_options)(const option_reader& reader) = nullptr;

    /// The bytes of process memory to reserve for each shard, given the result of `read_options`.
    std::size_t (*get_memory_per_shard)(const std::any& options) = [](const std::any&) {
        return default_memory_per_shard;
    };

    static constexpr std::size_t default_memory_per_shard = 16 << 20;
};

/// Returns all drivers. The first is the default.
std::span<const driver_type> get_driver_types() noexcept;

}  // namespace systole::drivers
