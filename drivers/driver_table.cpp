#include "drivers/driver_table.hpp"

#include "drivers/dpdk/dpdk_driver.hpp"
#include "drivers/uring/uring_driver.hpp"

namespace systole::drivers {

std::span<const driver_type> get_driver_types() noexcept {
    static constexpr std::array types{
        driver_type{.name = "uring", .open = open_uring},
        driver_type{.name = "dpdk",
                    .open = open_dpdk,
                    .has_ip_stack = true,
                    .option_keys = dpdk_settings::option_keys,
                    .required_key = "device",
                    .required_key_example = dpdk_settings::device_example,
                    .read_options = dpdk_settings::read_options,
                    .get_memory_per_shard = dpdk_settings::get_memory_per_shard},
    };
    return types;
}

}  // namespace systole::drivers
