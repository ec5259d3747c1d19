#include "tools/systoled/daemon.hpp"

#include <boost/asio/io_context.hpp>
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "engine/os/cores.hpp"
#include "engine/os/signals.hpp"
#include "engine/shm/doorbell.hpp"
#include "engine/shm/segment_file.hpp"
#include "engine/shm/tap_request.hpp"
#include "tools/systoled/group/service.hpp"
#include "tools/systoled/io_tasks.hpp"
#include "tools/systoled/live_config.hpp"
#include "tools/systoled/peers/local_addresses.hpp"
#include "tools/systoled/running_node.hpp"
#include "tools/systoled/services/service_host.hpp"
#include "tools/systoled/telemetry/log.hpp"
#include "tools/systoled/telemetry/metrics_server.hpp"
#include "tools/systoled/telemetry/reporter.hpp"

namespace systole {
namespace {

/// Enough for 16 monitors of every service.
constexpr std::size_t max_subscriptions = 16 * max_services;

/// How often blocked readers are woken on behalf of spinning shards, which make no system calls for that.
constexpr duration doorbell_period = 500us;

/// Runs on a thread of its own, because a reload can occupy the control thread for seconds.
void relay_doorbell(const std::stop_token& stop_token, const shm::segment& segment) {
    pthread_setname_np(pthread_self(), "systole-wakeup");
    for (std::uint64_t last_notified_count = 0; !stop_token.stop_requested();
         std::this_thread::sleep_for(doorbell_period)) {
        std::uint64_t published_count = 0;
        for (const shm::shard_block& shard : segment.shards) published_count += shard.transitions.get_head();
        if (std::exchange(last_notified_count, published_count) != published_count)
            ring_doorbell(*segment.header);
    }
}

/// Keeps the calling thread, and those that it starts, off `cores` if it may run on any other.
void exclude_poll_cores(const std::vector<unsigned>& cores) {
    std::vector<unsigned> other_cores = os::get_allowed_cores();
    for (const unsigned core : cores) std::erase(other_cores, core);
    if (!other_cores.empty()) os::set_thread_affinity(other_cores);
}

/// Each service takes two descriptors.
void raise_descriptor_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/// Throws os::out_of_memory at start-up: much of the memory is first touched when the node is already
/// running.
void require_startup_memory(const config& settings, shm::segment_geometry geometry) {
    // A slot's profile reference and its state in the transition log.
    constexpr std::size_t control_bytes_per_slot = 24;
    constexpr std::size_t group_bytes_per_peer = 512;
    const std::size_t bytes_per_shard = settings.io.driver->get_memory_per_shard(settings.io.driver_options);
    memory_plan plan;
    for (const peer_settings& peer : settings.peers) plan.add_peer(peer);
    os::memory_requirement requirement = plan.get_requirement();
    requirement +=
        {.resident_bytes = shm::segment::compute_size(geometry) + geometry.shard_count * bytes_per_shard +
                           geometry.get_slot_count() * control_bytes_per_slot +
                           (settings.group ? settings.peers.size() * group_bytes_per_peer : 0),
         .mapped_bytes = bytes_per_shard};  // DPDK crashes if its first allocations fail
    os::require_memory(requirement);
}

identity_table make_identity_table(const std::string& name, const local_addresses& addresses,
                                   const service_state_file& state_file) {
    const auto find_identity = [name, &addresses](std::string_view requested_name) {
        return requested_name == name || addresses.contains(requested_name) ? std::optional{identity_id{0}}
                                                                            : std::nullopt;
    };
    return {1, max_subscriptions, find_identity, max_services, state_file.get_epoch()};
}

}  // namespace

void run_daemon(const std::filesystem::path& config_file) {
    std::signal(SIGHUP, SIG_IGN);  // a reload while the file is still being read must not end the daemon
    config settings = read_config(config_file);
    const os::signal_source signals{SIGTERM, SIGINT, SIGHUP, SIGPIPE};
    const shm::segment_geometry geometry = node::compute_geometry(
        settings.peers, settings.get_spare_slot_count(), std::max<std::size_t>(settings.io.cores.size(), 1));
    require_startup_memory(settings, geometry);
    raise_descriptor_limit();
    const shm::node_lock lock{settings.name};
    const std::vector<unsigned> all_cores = os::get_allowed_cores();
    exclude_poll_cores(settings.io.cores);
    const async_log log;
    std::optional<metrics_server> metrics;
    if (settings.metrics) metrics.emplace(*settings.metrics);

    local_addresses addresses{settings.io.listen.address};
    service_state_file state_file{settings.name, monotonic_now()};
    const driver_set io_drivers =
        open_drivers(settings.io, settings.peers.size() + settings.get_spare_slot_count() + max_subscriptions,
                     settings.peers);
    os::set_thread_affinity(all_cores);  // the poll cores are idle while the tables are built
    shm::segment_file file{lock, geometry};
    const shm::segment& segment = file.get_segment();
    auto random = net::random_stream::from_system();
    initialize_header(segment, settings.name, settings.io.get_driver_name(), random.next());

    dns_cache hosts{[io = settings.io](const net::ip_address& address) {
        return get_unreachable_reason({address}, io).empty();
    }};
    node local_node{segment,
                    {settings.make_key_ring(),
                     make_identity_table(settings.name, addresses, state_file),
                     io_drivers.shard_drivers.front()->get_traits().queue_depth,
                     {[&](const std::string& host) { return hosts.get_host(host); }, os::require_memory}},
                    settings.peers,
                    random.split(),
                    monotonic_now()};
    exclude_poll_cores(settings.io.cores);

    std::optional<group_service> group;
    if (settings.group) group.emplace(settings, file);

    std::optional<service_host> services;  // outlives `engine`, whose first shard reads its pages
    running_node engine{local_node, io_drivers, *segment.header, settings.io.cores};

    boost::asio::io_context io{1};
    peer_sources peers{
        local_node,
        hosts,
        {[&] { engine.wake_shards(); }, std::bind_front(&driver_set::open_listeners, &io_drivers)},
        settings};
    live_config active_config{io, peers, settings, [&](const config& new_config) {
                                  services->configure(new_config.services);
                                  if (group) group->set_keys(new_config.keys);
                                  addresses.refresh();
                              }};
    services.emplace(settings.name, settings.services, state_file, *local_node.get_proxy(0).get_services(),
                     [&] { io_drivers.shard_drivers.front()->wake(); });
    file.publish();
    if (group) group->start();
    if (metrics) metrics->start(client::attachment{settings.name});
    spdlog::info("node {} is running on {} ({}), watching {} peer(s)", settings.name,
                 to_text(settings.io.listen), settings.io.get_driver_name(), settings.peers.size());
    if (settings.keys.empty())
        spdlog::warn("insecure = true: anybody who can reach this node can forge heartbeats");

    // The parsed file is several times the size of the tables made from it.
    settings.peers = std::vector<peer_settings>{};
    malloc_trim(0);

    peers.poll(monotonic_now());
    const periodic_task peer_task{io, 20ms, [&] { peers.poll(monotonic_now()); }};
    const periodic_task address_task{io, 5s, [&] { addresses.refresh(); }};
    const periodic_task tap_task{io, 100ms, [&] { serve_tap_requests(file.get_descriptor(), segment); }};
    const auto doorbell_thread =
        settings.io.cores.empty() ? std::jthread{} : std::jthread{relay_doorbell, segment};
    std::optional<periodic_task> member_task;
    if (group) {
        member_task.emplace(io, 50ms, [&] { group->watch_members(peers); });
    }
    const descriptor_watcher signal_watcher{io, signals.get(), [&] {
                                                const int signal_number = signals.read_signal();
                                                if (signal_number == SIGHUP) active_config.reload();
                                                if (signal_number == SIGTERM || signal_number == SIGINT)
                                                    io.stop();
                                            }};
    reporter status_reporter{segment};
    io.run();
    status_reporter.stop();

    // Readers are notified first, because a shard that is shutting down no longer receives from its peers.
    file.mark_stopped();
    engine.shut_down(services->begin_shutdown());
    spdlog::info("node {} has stopped", settings.name);
}

}  // namespace systole
