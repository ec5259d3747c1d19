#pragma once

#include <memory>
#include <thread>

#include "tools/systoled/services/registry.hpp"

namespace systole {

/// Runs the service registry and its socket on the services thread, so that a reload on the control thread
/// cannot delay the report of a service's death. All functions are for the control thread.
class service_host {
public:
    /// Recovers the services in `state_file` and starts the thread. The shard that owns `table` must be
    /// running, and must stop before this object is destroyed, because it reads the services' pages.
    /// `wake_shard` must be thread-safe. Throws std::system_error if the socket cannot be created.
    service_host(const std::string& node_name, const service_settings& settings,
                 service_state_file& state_file, service_table& table, std::function<void()> wake_shard);
    ~service_host();

    /// Applies `settings` asynchronously.
    void configure(const service_settings& settings);

    /// Joins the thread. Returns the grace period to announce, or zero if no service is live. Call it once.
    duration begin_shutdown();

private:
    std::unique_ptr<boost::asio::io_context> io_;
    service_registry registry_;
    local_server server_;
    periodic_task registry_task_;
    std::jthread thread_;
};

}  // namespace systole
