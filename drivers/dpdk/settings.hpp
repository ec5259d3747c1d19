#pragma once

#include <algorithm>
#include <cctype>

#include "drivers/driver_table.hpp"

namespace systole::drivers {

/// The DPDK driver's `driver_settings::options`.
struct dpdk_settings {
    static constexpr auto option_keys =
        std::to_array<std::string_view>({"device", "prefix_length", "gateway", "vlan", "queues", "eal_args"});
    static constexpr std::string_view device_example = "\"0000:3b:00.0\"";

    std::string device;                      ///< a PCI address, or a virtual device with its arguments
    std::optional<std::size_t> queue_count;  ///< by default, derived from the device and the shard count
    std::vector<std::string> eal_args;
    instant (*read_clock)() noexcept = monotonic_now;  ///< the clock of the `now` argument of `receive`

    static std::any read_options(const option_reader& reader) {
        return dpdk_settings{reader.get_string("device", device_example),
                             reader.get_integer("queues", 1, 256),
                             reader.get_strings("eal_args", R"(eal_args = ["--iova-mode", "va"])")};
    }

    /// The mbufs of a virtual device are in process memory instead of reserved huge pages.
    static std::size_t get_memory_per_shard(const std::any& options) {
        return std::any_cast<const dpdk_settings&>(options).is_virtual()
                   ? std::size_t{96} << 20
                   : driver_type::default_memory_per_shard;
    }

    [[nodiscard]] bool is_virtual() const noexcept {
        return device.starts_with("net_") || device.starts_with("eth_");
    }

    /// Returns the address as in sysfs: in lower case, with the PCI domain and without device arguments.
    [[nodiscard]] std::string get_pci_address() const {
        std::string address = device.substr(0, device.find(','));
        std::ranges::transform(address, address.begin(),
                               [](unsigned char character) { return std::tolower(character); });
        return std::ranges::count(address, ':') == 1 ? "0000:" + address : address;
    }
};

}  // namespace systole::drivers
