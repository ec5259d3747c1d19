#pragma once

#include <deque>

#include "tools/systoled/local_server.hpp"
#include "tools/systoled/services/liveness_watcher.hpp"
#include "tools/systoled/services/settings.hpp"
#include "tools/systoled/services/state_file.hpp"

namespace systole {

/// Tracks the local services: the owner, process and shared page of each service name.
///
/// A client registers over the services socket with a sealed memfd (its page) and a pidfd. The registry
/// checks ownership of the name, assigns an index and an incarnation, and sends a service_command to the
/// shard's service_table. The shard then polls the page and sends the heartbeats. Each change is also written
/// to the state file, from which a restarted daemon recovers the services.
///
/// A service ends when its page says so or its pidfd becomes readable. A closed connection alone never ends
/// it. A service that has to reconnect, after a daemon restart or execve(), is in a grace period, and is
/// reported as hung if that expires. The index of an ended service is reused for another name only when the
/// table is full.
///
/// The shard reads pages without a lock, so a replaced page stays mapped until the shard has processed the
/// command that replaced it.
///
/// Call all functions on the thread of the io_context, or while the context is not running.
class service_registry {
public:
    using connection_id = local_server::connection_id;

    /// Recovers the services in `state_file`. `state_file`, `table` and `io` must outlive the registry.
    /// `wake_shard` must be thread-safe. `close_connection` is called for the connection of an ended service.
    service_registry(std::string node_name, service_settings settings, service_state_file& state_file,
                     service_table& table, boost::asio::io_context& io, std::function<void()> wake_shard,
                     std::function<void(connection_id)> close_connection);

    void configure(service_settings settings) { settings_ = std::move(settings); }

    /// Throws request_error (EACCES) unless `caller` may register at least one name.
    void authorize_caller(const credentials& caller) const;

    /// Registers or reconnects the service in `request`. Throws request_error or std::invalid_argument to
    /// reject it, and std::system_error if its page cannot be mapped, its process cannot be watched or the
    /// state file cannot be written. The service is then not registered.
    void register_service(local_server::request& request);

    /// Handles the closing of `connection`, whether or not it registered a service.
    void handle_disconnect(connection_id connection);

    /// Handles expired deadlines and the shard's status changes. Call it several times a second.
    void run_periodic_tasks(instant now);

    /// Updates the state file, or removes it if all services have left. Returns the grace period to announce,
    /// or zero if no service is live.
    duration begin_shutdown(instant now);

private:
    struct service {
        service_state_entry state{};
        os::descriptor pidfd;
        std::unique_ptr<descriptor_watcher> exit_watcher;
        std::shared_ptr<const client_page> page;
        std::optional<connection_id> connection;
        instant wait_deadline = instant::max();  // for a reconnection, or a wrapper's exit report
        instant end_time;
        std::uint64_t last_command_number = 0;

        [[nodiscard]] bool is_live() const noexcept {
            return !state.name.view().empty() && !native::is_final(state.status);
        }
        [[nodiscard]] bool is_caller(const credentials& caller) const noexcept {
            return is_live() && pidfd && caller.pid != 0 && caller.pid == state.process.pid;
        }
    };

    void recover_service(service_index index, instant now);
    void check_ownership(const credentials& caller, std::string_view name, const service* holder) const;
    service_index find_free_index() const;
    std::unique_ptr<descriptor_watcher> make_exit_watcher(service_index index, const os::descriptor& pidfd);
    void handle_process_exit(service_index index);
    bool finalize_if_ended(service_index index);
    void await_reconnect(service_index index, instant now);
    void submit_command(service_index index, native::message_type status,
                        std::shared_ptr<const client_page> page = nullptr);
    [[nodiscard]] native::message_type get_table_status(service_index index) const noexcept;
    void persist_status(service_index index, native::message_type status) noexcept;

    std::string node_name_;
    service_settings settings_;
    service_state_file* state_file_;
    service_table* table_;
    boost::asio::io_context* io_;
    std::function<void()> wake_shard_;
    std::function<void(connection_id)> close_connection_;
    net::random_stream random_ = net::random_stream::from_system();
    std::deque<service> services_;
    std::map<std::string, service_index, std::less<>> index_by_name_;
    std::map<connection_id, service_index> index_by_connection_;

    /// Replaced pages, each with the number of the command after which the shard no longer reads it.
    std::deque<std::pair<std::uint64_t, std::shared_ptr<const client_page>>> retired_pages_;
    liveness_watcher liveness_watcher_;
};

}  // namespace systole
