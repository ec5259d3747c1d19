#include <stdexcept>

#include "drivers/dpdk/dpdk_driver.hpp"

namespace systole::drivers {

queue_set open_dpdk(const driver_settings& /*settings*/) {
    throw std::runtime_error{
        "this systole was built without DPDK; use driver = \"uring\", or build with -Ddpdk=true"};
}

}  // namespace systole::drivers
