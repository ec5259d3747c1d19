#include "tools/systoled/peers/peer_sources.hpp"

#include <spdlog/spdlog.h>

#include "tools/systoled/config/bfd.hpp"
#include "tools/systoled/wait_for_shards.hpp"

namespace systole {
namespace {

registry_policy make_policy(const config& settings) {
    return {settings.defaults, settings.discovery.max_enrolled, settings.discovery.forget_after};
}

peer_settings make_native_peer(const shm::peer_request& request, peer_settings peer, const io_settings& io) {
    destination target = require_reachable(destination::parse(request.address.view()), io);
    if (request.interval != 0ns) {
        if (request.interval < native::min_heartbeat_interval ||
            request.interval > native::max_heartbeat_interval)
            throw request_error{EINVAL, "the interval must be from 10us to 10min"};
        peer.interval = std::chrono::round<native::microseconds>(request.interval);
    }
    if (!request.detector.view().empty()) peer.detector = request.detector.view();
    peer.name = request.name.view();
    peer.address = target.address;
    peer.host = std::move(target.host);
    peer.watches_services |= request.watches_services != 0;
    return peer;
}

}  // namespace

peer_sources::peer_sources(node& local_node, dns_cache& hosts, driver_calls drivers, const config& settings)
    : node_{&local_node},
      registry_{&local_node.get_registry()},
      drivers_{std::move(drivers)},
      hosts_{&hosts},
      node_name_{settings.name},
      io_{settings.io} {
    registry_->set_policy(make_policy(settings));
    configure_shards(settings);
}

void peer_sources::apply_plan(change_plan plan) {
    if (plan.empty()) return;
    registry_->apply(std::move(plan), monotonic_now());
    wait_for_shards(drivers_.wake_shards, [&] { return registry_->resume(monotonic_now()); });
}

void peer_sources::try_apply_plan(std::string_view subject, rate_limiter& log_limiter,
                                  const auto& make_plan) {
    std::optional<change_plan> plan;
    try {
        plan = make_plan();
    } catch (const std::exception& error) {
        if (log_limiter.try_acquire(monotonic_now()))
            spdlog::warn("cannot watch {}: {}", subject, error.what());
        return;
    }
    apply_plan(std::move(*plan));
}

void peer_sources::submit_command(std::size_t shard_index, const shard_command& command) {
    wait_for_shards(drivers_.wake_shards, [&] { return node_->get_proxy(shard_index).submit(command); });
}

void peer_sources::configure_shards(const config& settings) {
    bfd_defaults_ = settings.bfd_defaults;
    next_expiry_time_ = {};
    const native::configure_command command{settings.make_key_ring(), settings.services.grace,
                                            settings.discovery.max_enrolled > 0};
    for (std::size_t shard_index = 0; shard_index < node_->get_shard_count(); ++shard_index)
        submit_command(shard_index, command);

    std::vector<enrolment_target> targets(enroller::max_monitors);
    std::ranges::transform(settings.discovery.monitors, targets.begin(), [&](const destination& monitor) {
        return enrolment_target{monitor.address,
                                monitor.host.empty() ? nullptr : hosts_->get_host(monitor.host)};
    });
    enrolment_targets_ = std::move(targets);
    submit_enrolment_targets();
}

// The shard ignores a target that has not changed.
void peer_sources::submit_enrolment_targets() {
    for (std::uint8_t monitor_index = 0; const enrolment_target& target : enrolment_targets_) {
        const net::ip_address address = target.host ? target.host->address : target.address.address;
        const net::endpoint monitor =
            address.is_wildcard() ? net::endpoint{} : net::endpoint{address, target.address.port};
        submit_command(
            0, native::enrol_command{monitor_index++, monitor, shm::name_text::from_string(node_name_)});
    }
}

peer_settings peer_sources::make_requested_peer(native_protocol /*protocol*/,
                                                const shm::peer_request& request) const {
    return make_native_peer(request, registry_->get_policy().defaults, io_);
}

peer_settings peer_sources::make_requested_peer(bfd_protocol /*protocol*/,
                                                const shm::peer_request& request) const {
    return bfd_reader::make_requested_peer(request, bfd_defaults_, io_);
}

void peer_sources::add_peer(const shm::peer_request& request) {
    require_peer_name(request.name.view());
    if (request.protocol >= protocol_list::size)
        throw request_error{EPROTO, fmt::format("unknown protocol {}", request.protocol)};
    peer_settings peer =
        protocol_list::visit(static_cast<net::protocol_id>(request.protocol),
                             [&](auto protocol) { return make_requested_peer(protocol, request); });
    peer.origin = shm::peer_origin::added;
    change_plan plan = registry_->plan_peer(std::move(peer));
    drivers_.open_listeners(plan.listeners);
    apply_plan(std::move(plan));
}

void peer_sources::remove_peer(std::string_view name) { apply_plan(registry_->plan_removal(name)); }

change_plan peer_sources::plan_reload(config& new_config) {
    try {
        const std::size_t capacity = node_->get_segment().geometry.get_capacity();
        if (new_config.capacity > capacity) {
            throw request_error{
                ENOSPC, fmt::format("the node has capacity for {} peers and would need {}; restart systoled",
                                    capacity, *new_config.capacity)};
        }
        change_plan plan = registry_->plan_reload(std::move(new_config.peers), make_policy(new_config));
        drivers_.open_listeners(plan.listeners);
        return plan;
    } catch (const std::bad_alloc&) {
        throw;
    } catch (const std::exception& error) {
        throw config_error{fmt::format("{}: {}", new_config.file.string(), error.what())};
    }
}

change_counts peer_sources::apply_reload(change_plan plan, const config& new_config) {
    const change_counts counts = plan.counts;
    configure_shards(new_config);
    apply_plan(std::move(plan));
    hosts_->refresh();
    return counts;
}

void peer_sources::watch_member(const std::string& name, const net::endpoint& address) {
    try_apply_plan(name, member_log_limiter_, [&] { return registry_->plan_member(name, address); });
}

void peer_sources::poll(instant now) {
    registry_->release_retired();
    for (const auto& host : hosts_->poll(now)) {
        try_apply_plan(host->name, log_limiter_, [&] { return registry_->plan_address_change(*host); });
        if (std::ranges::count(enrolment_targets_, host, &enrolment_target::host) > 0)
            submit_enrolment_targets();
    }
    constexpr int max_discovered_per_poll = 4096;
    for (std::size_t shard_index = 0; shard_index < node_->get_shard_count(); ++shard_index) {
        discovered_peer peer;
        for (int count = 0;
             count < max_discovered_per_poll && node_->get_proxy(shard_index).pop_discovered_peer(peer);
             ++count)
            try_apply_plan(peer.name.view(), log_limiter_, [&] { return registry_->plan_discovery(peer); });
    }
    if (now >= next_expiry_time_) {
        next_expiry_time_ = now + std::clamp<duration>(registry_->get_policy().forget_after / 8, 100ms, 1min);
        apply_plan(registry_->plan_expiry(now));
    }
}

}  // namespace systole
