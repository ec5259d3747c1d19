#pragma once

#include "engine/shm/local_messages.hpp"
#include "tools/systoled/config/config.hpp"
#include "tools/systoled/peers/dns_cache.hpp"

namespace systole {

/// Feeds the peer registry from the daemon's sources: reloads, commands, DNS, discovery and the group. It
/// adds what the registry lacks: the clock, the drivers' listeners, the log, and waiting for a full command
/// queue. Each change has reached the peer table when its function returns. Control thread only.
class peer_sources {
public:
    /// The calls by which a change reaches the I/O drivers.
    struct driver_calls {
        std::function<void()> wake_shards;
        std::function<void(std::span<const net::endpoint>)> open_listeners;  ///< may throw
    };

    /// `local_node` already has the peers of `settings`. It and `hosts` must outlive this object.
    peer_sources(node& local_node, dns_cache& hosts, driver_calls drivers, const config& settings);

    /// These serve `systole peer add` and `peer remove`. They throw as the registry's `plan_` functions do,
    /// and std::runtime_error if a listener cannot be opened.
    void add_peer(const shm::peer_request& request);
    void remove_peer(std::string_view name);

    /// Validates a reload and opens its listeners. It takes `new_config.peers`, changes no peer, and throws
    /// `config_error` or std::bad_alloc if the node cannot apply all of it.
    [[nodiscard]] change_plan plan_reload(config& new_config);

    /// Applies the result of `plan_reload(new_config)`.
    change_counts apply_reload(change_plan plan, const config& new_config);

    /// Watches the group member `name` at `address`, unless another source has that name. Logs a failure.
    void watch_member(const std::string& name, const net::endpoint& address);

    /// Applies DNS results, discovered peers and expiry. Call it many times a second. Logs failures.
    void poll(instant now);

private:
    /// A monitor with which this node enrols. `host` is null if it is given by address.
    struct enrolment_target {
        net::endpoint address;
        std::shared_ptr<const resolved_host> host;
    };

    void apply_plan(change_plan plan);

    /// Applies `make_plan()`. If that throws, logs that the node cannot watch `subject`, and why.
    void try_apply_plan(std::string_view subject, rate_limiter& log_limiter, const auto& make_plan);

    [[nodiscard]] peer_settings make_requested_peer(native_protocol protocol,
                                                    const shm::peer_request& request) const;
    [[nodiscard]] peer_settings make_requested_peer(bfd_protocol protocol,
                                                    const shm::peer_request& request) const;

    void submit_command(std::size_t shard_index, const shard_command& command);
    void configure_shards(const config& settings);
    void submit_enrolment_targets();

    node* node_;
    peer_registry* registry_;
    driver_calls drivers_;
    dns_cache* hosts_;
    std::string node_name_;
    io_settings io_;
    bfd_settings bfd_defaults_;
    std::vector<enrolment_target> enrolment_targets_;
    instant next_expiry_time_;
    rate_limiter log_limiter_{1min};
    rate_limiter member_log_limiter_{
        1min};  // members are retried so often that they would hide other warnings
};

}  // namespace systole
