#include "tools/systoled/services/registry.hpp"

#include <spdlog/spdlog.h>

#include <cassert>

#include "engine/os/process.hpp"
#include "tools/systoled/wait_for_shards.hpp"

namespace systole {
namespace {

using native::message_type;

/// How long to wait, after a wrapped process exits, for its wrapper to report a clean exit or a crash.
constexpr duration wrapper_timeout = 1s;

/// A client's liveness thread tries to reconnect at least every 250 ms.
constexpr duration min_reconnect_timeout = 2s;

}  // namespace

service_registry::service_registry(std::string node_name, service_settings settings,
                                   service_state_file& state_file, service_table& table,
                                   boost::asio::io_context& io, std::function<void()> wake_shard,
                                   std::function<void(connection_id)> close_connection)
    : node_name_{std::move(node_name)},
      settings_{std::move(settings)},
      state_file_{&state_file},
      table_{&table},
      io_{&io},
      wake_shard_{std::move(wake_shard)},
      close_connection_{std::move(close_connection)},
      liveness_watcher_{[this] {
          table_->request_full_scan();
          wake_shard_();
      }} {
    for (const service_state_entry& state : state_file.get_recovered_entries()) {
        const auto index = static_cast<service_index>(services_.size());
        services_.push_back({state});
        if (!state.name.view().empty()) recover_service(index, monotonic_now());
    }
}

void service_registry::recover_service(service_index index, instant now) {
    service& entry = services_[index];
    index_by_name_.emplace(entry.state.name.view(), index);
    const process_identity expected_process = entry.state.process;
    if (entry.is_live() && expected_process.pid != 0) {
        os::descriptor pidfd = os::open_process(expected_process.pid);
        const bool has_exited = !pidfd && (errno == ESRCH || errno == ENOENT || errno == EINVAL);
        const process_identity actual_process = process_identity::from_pid(expected_process.pid);
        if (has_exited || (actual_process.pid != 0 && actual_process != expected_process))
            return submit_command(index, message_type::died);
        if (pidfd && actual_process == expected_process) {
            entry.exit_watcher = make_exit_watcher(index, pidfd);
            entry.pidfd = std::move(pidfd);
        }
    }
    // A wrapped program has no handle to close, so it is alive while its process is, even without a wrapper.
    if (!entry.is_live() || entry.state.status == message_type::hung ||
        (entry.state.is_wrapped != 0 && entry.pidfd))
        return submit_command(index, entry.state.status);
    await_reconnect(index, now);
}

void service_registry::authorize_caller(const credentials& caller) const {
    const auto is_owner = [&](const auto& reservation) { return reservation.second == caller.uid; };
    // A service may have dropped the privileges with which it registered.
    const auto is_reconnecting = [&](const service& entry) { return entry.is_caller(caller); };
    if (settings_.users.is_allowed(caller) || std::ranges::any_of(settings_.owners, is_owner) ||
        std::ranges::any_of(services_, is_reconnecting))
        return;
    throw request_error{EACCES,
                        fmt::format("uid {} may not register services with node \"{}\"; add the user to "
                                    "`users` in [services]",
                                    caller.uid, node_name_)};
}

void service_registry::check_ownership(const credentials& caller, std::string_view name,
                                       const service* holder) const {
    if (caller.is_privileged() || (holder != nullptr && holder->is_caller(caller))) return;
    const auto reservation = settings_.owners.find(name);
    const bool is_reserved = reservation != settings_.owners.end();
    const uid_t owner = is_reserved         ? reservation->second
                        : holder != nullptr ? holder->state.owner
                                            : caller.uid;
    if (owner != caller.uid) {
        throw request_error{EACCES, fmt::format("service name \"{}\" is owned by uid {}; choose another "
                                                "name, or assign it to this user with `owners` in [services]",
                                                name, owner)};
    }
    if (!is_reserved && !settings_.users.is_allowed(caller))
        throw request_error{
            EACCES,
            fmt::format("uid {} may register only the names that `owners` in [services] assigns to it",
                        caller.uid)};
}

void service_registry::register_service(local_server::request& request) {
    const auto message = request.decode<shm::service_request>();
    const std::string name{message.name.view()};
    if (!net::is_simple_name(name) || !net::is_peer_name(node_name_ + '/' + name))
        throw request_error{
            EINVAL,
            fmt::format("bad service name; {}, and the length limit applies to the whole of NODE/SERVICE",
                        net::name_rule)};
    if (request.descriptors.size() != 2)
        throw request_error{EINVAL, fmt::format("a service registration needs two descriptors, but {} were "
                                                "received; the daemon may have reached RLIMIT_NOFILE",
                                                request.descriptors.size())};
    if (index_by_connection_.contains(request.connection))
        throw request_error{EINVAL, "this connection has already registered a service"};
    auto page = std::make_shared<const client_page>(request.descriptors[0]);
    const process_identity process = process_identity::from_pidfd(request.descriptors[1]);

    const auto existing_entry = index_by_name_.find(name);
    const service_index index =
        existing_entry != index_by_name_.end() ? existing_entry->second : find_free_index();
    const service* const holder = existing_entry != index_by_name_.end() ? &services_[index] : nullptr;
    const bool is_held = holder != nullptr && holder->is_live() && !finalize_if_ended(index);
    // An ended page is accepted only from a service that closed while no daemon ran and now reports that.
    if (page->get()->has_ended() && (!is_held || holder->state.page_inode != page->get_inode()))
        throw request_error{ESRCH, fmt::format("service \"{}\" ended before it was registered", name)};
    check_ownership(request.caller, name, holder);
    // A service reconnects with the same page after a daemon restart, or as the same process after execve().
    const bool has_released_page =
        is_held &&
        (!holder->page || (holder->state.is_wrapped == 0 && holder->page->get()->liveness_futex.get() == 0));
    const bool is_reconnect =
        is_held && (holder->state.page_inode == page->get_inode() ||
                    (has_released_page && process.pid != 0 && holder->state.process == process));
    if (is_held && !is_reconnect && holder->pidfd) {
        throw request_error{
            EEXIST, fmt::format("service \"{}\" is already running on node \"{}\", as process {}", name,
                                node_name_, holder->state.process.pid)};
    }

    // Acquire the resources before changing any state, so that a failure leaves the registry consistent.
    auto exit_watcher = make_exit_watcher(index, request.descriptors[1]);
    if (message.is_wrapper == 0) liveness_watcher_.reserve_index(index);

    const bool should_keep_owner = holder != nullptr && (is_reconnect || request.caller.is_privileged());
    const service_state_entry state{
        shm::name_text::from_string(name),
        is_reconnect ? holder->state.incarnation : native::incarnation_id{random_.next() | 1},
        process,
        page->get_inode(),
        should_keep_owner ? holder->state.owner : request.caller.uid,
        message_type::heartbeat,
        message.is_wrapper != 0};
    state_file_->write_entry(index, state);
    assert(index <= services_.size());
    if (index == services_.size()) services_.emplace_back();
    service& entry = services_[index];
    index_by_name_.erase(std::string{entry.state.name.view()});
    index_by_name_.emplace(name, index);
    if (entry.connection) index_by_connection_.erase(*entry.connection);
    index_by_connection_.emplace(request.connection, index);
    entry.connection = request.connection;
    entry.state = state;
    entry.wait_deadline = instant::max();
    entry.exit_watcher = std::move(exit_watcher);
    entry.pidfd = std::move(request.descriptors[1]);
    submit_command(index, message_type::heartbeat, std::move(page));
    if (!is_reconnect) spdlog::debug("service {} has registered, as process {}", name, process.pid);
}

service_index service_registry::find_free_index() const {
    if (services_.size() < max_services) return static_cast<service_index>(services_.size());
    const auto oldest_entry = std::ranges::min_element(services_, {}, [](const service& entry) {
        return entry.is_live() ? instant::max() : entry.end_time;
    });
    if (oldest_entry->is_live())
        throw request_error{
            ENOSPC, fmt::format("the service table is full: a node has at most {} services", max_services)};
    return static_cast<service_index>(oldest_entry - services_.begin());
}

std::unique_ptr<descriptor_watcher> service_registry::make_exit_watcher(service_index index,
                                                                        const os::descriptor& pidfd) {
    return std::make_unique<descriptor_watcher>(*io_, pidfd.get(),
                                                [this, index] { handle_process_exit(index); });
}

void service_registry::handle_process_exit(service_index index) {
    service& entry = services_[index];
    assert(entry.pidfd && (!entry.connection || entry.page));
    if (entry.state.is_wrapped != 0 && entry.connection && !entry.page->get()->has_ended()) {
        entry.exit_watcher.reset();
        entry.wait_deadline = monotonic_now() + wrapper_timeout;
    } else {
        finalize_if_ended(index);
    }
}

bool service_registry::finalize_if_ended(service_index index) {
    service& entry = services_[index];
    const bool has_exited = entry.pidfd && os::is_readable(entry.pidfd);
    const shm::service_page* const page = entry.page ? entry.page->get() : nullptr;
    if (!has_exited && (page == nullptr || !page->has_ended()) && !native::is_final(get_table_status(index)))
        return false;
    if (const auto connection = std::exchange(entry.connection, std::nullopt)) {
        index_by_connection_.erase(*connection);
        close_connection_(*connection);
    }
    entry.wait_deadline = instant::max();
    entry.end_time = monotonic_now();
    const bool has_closed = page != nullptr && page->has_closed();
    submit_command(index, has_closed ? message_type::goodbye : message_type::died);
    entry.exit_watcher.reset();
    entry.pidfd = {};
    return true;
}

void service_registry::handle_disconnect(connection_id connection) {
    const auto closed_entry = index_by_connection_.extract(connection);
    if (!closed_entry) return;
    const service_index index = closed_entry.mapped();
    service& entry = services_[index];
    assert(entry.connection == connection && entry.page);
    entry.connection.reset();
    if (finalize_if_ended(index)) return;
    if (entry.state.is_wrapped != 0) {
        spdlog::warn("service {} has lost its wrapper; its exit will still be detected, but hangs will not",
                     entry.state.name.view());
        // Without the wrapper, recovery from a hang cannot be detected, so a hung service gets a grace
        // status.
        submit_command(index, get_table_status(index) == message_type::hung ? message_type::grace
                                                                            : message_type::heartbeat);
    } else if (entry.page->get()->liveness_futex.get() == 0) {
        await_reconnect(index, monotonic_now());
    }
}

void service_registry::await_reconnect(service_index index, instant now) {
    assert(services_[index].is_live() && !services_[index].connection);
    services_[index].wait_deadline = now + std::max(settings_.grace, min_reconnect_timeout);
    submit_command(index, message_type::grace);
}

void service_registry::submit_command(service_index index, message_type status,
                                      std::shared_ptr<const client_page> page) {
    service& entry = services_[index];
    assert(!entry.state.name.view().empty());
    assert(!page || status == message_type::heartbeat);
    const service_command service_update{index, entry.state.name, entry.state.incarnation, status,
                                         page ? page->get() : nullptr};
    // This can throw, so it comes before the shard is given the new page.
    if (entry.page) retired_pages_.emplace_back(table_->get_commands().get_submitted_count() + 1, entry.page);
    wait_for_shards(wake_shard_, [&] { return table_->get_commands().submit(service_update); });
    entry.last_command_number = table_->get_commands().get_submitted_count();
    liveness_watcher_.set_page(index, entry.state.is_wrapped == 0 ? page : nullptr);

    while (!retired_pages_.empty() &&
           retired_pages_.front().first <= table_->get_commands().get_processed_count())
        retired_pages_.pop_front();
    entry.page = std::move(page);
    persist_status(index, status);
}

message_type service_registry::get_table_status(service_index index) const noexcept {
    const service& entry = services_[index];
    return table_->get_commands().get_processed_count() >= entry.last_command_number
               ? table_->get_status(index)
               : entry.state.status;
}

void service_registry::persist_status(service_index index, message_type status) noexcept {
    services_[index].state.status = status;
    try {
        state_file_->write_entry(index, services_[index].state);
    } catch (const std::exception& error) {
        spdlog::warn("cannot save the status of service {}: {}", services_[index].state.name.view(),
                     error.what());
    }
}

void service_registry::run_periodic_tasks(instant now) {
    for (service_index index = 0; index < services_.size(); ++index) {
        service& entry = services_[index];
        if (!entry.is_live()) continue;
        const message_type status = get_table_status(index);
        if (native::is_final(status) || now >= entry.wait_deadline) {
            entry.wait_deadline = instant::max();
            if (!finalize_if_ended(index)) submit_command(index, message_type::hung);
        } else if (status != entry.state.status) {
            // Persist hangs, so that the next daemon does not recover a hung service as healthy.
            persist_status(index, status);
        }
    }
    while (!retired_pages_.empty() &&
           retired_pages_.front().first <= table_->get_commands().get_processed_count())
        retired_pages_.pop_front();
}

duration service_registry::begin_shutdown(instant now) {
    run_periodic_tasks(now);
    bool has_live_service = false;
    bool have_all_left = true;
    for (service_index index = 0; index < services_.size(); ++index) {
        const service& entry = services_[index];
        has_live_service |= entry.is_live() && !finalize_if_ended(index);
        have_all_left &= entry.state.name.view().empty() || entry.state.status == message_type::goodbye;
    }
    if (have_all_left) state_file_->remove_file();
    return has_live_service ? settings_.grace : 0ns;
}

}  // namespace systole
