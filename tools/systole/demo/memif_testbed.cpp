#include "tools/systole/demo/memif_testbed.hpp"

#include <fmt/core.h>

#include <cassert>
#include <thread>

#include "engine/os/cores.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"

namespace systole {
namespace {

constexpr const char* engine_address = "198.18.0.1:7380";
constexpr const char* swarm_address = "198.18.0.2:7380";

}  // namespace

std::string memif_testbed::format_device_arguments(std::string_view role,
                                                   const std::filesystem::path& directory) {
    assert(role == "server" || role == "client");
    return fmt::format("net_memif0,role={},socket={},socket-abstract=no,rsize=12,bsize=128", role,
                       (directory / "memif").string());
}

memif_testbed::memif_testbed(const settings& options)
    : launcher_{options.binary_directory}, node_name_{fmt::format("demo-{}", getpid())} {
    launch_settings swarm{.name = std::string{swarm_name},
                          .listen_address = swarm_address,
                          .dpdk_device = format_device_arguments("server", launcher_.get_directory()),
                          .start_timeout = 10s};
    launch_settings engine{.name = node_name_,
                           .listen_address = engine_address,
                           .dpdk_device = format_device_arguments("client", launcher_.get_directory()),
                           .default_interval = options.interval,
                           .start_timeout = 10s + options.peer_count * 30us};
    if (const std::vector<unsigned> cores = os::get_allowed_cores();
        options.should_busy_poll && cores.size() >= 2) {
        engine.core = cores.back();
        swarm.core = cores[cores.size() - 2];
    }
    std::string peers;
    for (std::size_t peer_index = 0; peer_index < options.peer_count; ++peer_index) {
        const std::string name = format_swarm_peer_name(swarm_name, peer_index);
        peers += options.should_use_peer_list ? fmt::format("{} {}\n", name, swarm_address)
                                              : format_peer_table(name, swarm_address);
    }
    if (options.should_use_peer_list) {
        launcher_.write_file("peers", peers);
        peers = "[[fleet]]\nfile = \"peers\"\n";
    }
    engine.extra_tables = std::move(peers) + options.extra_config;

    swarm_ = &launcher_.start_swarm(swarm, options.peer_count, {"--monitors", "1"});
    engine_pid_ = launcher_.start_daemon(engine).get_pid();
}

bool wait_until_all_alive(const reader& node_reader, duration timeout) {
    const instant deadline = monotonic_now() + timeout;
    for (systole_peer& peer : node_reader.peers()) {
        for (; node_reader.state(peer) != SYSTOLE_ALIVE; std::this_thread::sleep_for(2ms)) {
            if (monotonic_now() > deadline) return false;
        }
    }
    return true;
}

instant memif_testbed::send_command(const std::string& line) const {
    const instant send_time = monotonic_now();
    swarm_->write_line(line);
    if (!swarm_->read_line(5s)) throw_with_log("the swarm did not acknowledge the command within 5s");
    return send_time;
}

}  // namespace systole
