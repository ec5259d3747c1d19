#include "drivers/dpdk/environment.hpp"

#include <fmt/format.h>
#include <numa.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "engine/os/cores.hpp"

namespace systole::drivers {
namespace {

struct placement {
    unsigned main_core;
    std::optional<std::size_t> numa_node;
};

/// Puts DPDK's main lcore on the NIC's NUMA node. DPDK allocates its own tables on the main lcore's node and
/// aborts if that has no huge pages, and the NIC's node must have some anyway.
placement choose_placement(const dpdk_settings& settings, const std::vector<unsigned>& allowed_cores) {
    int numa_node = -1;
    if (!settings.is_virtual())
        std::ifstream{"/sys/bus/pci/devices/" + settings.get_pci_address() + "/numa_node"} >> numa_node;
    if (numa_node < 0 || numa_available() < 0) return {allowed_cores.front()};
    std::vector<unsigned> cores = allowed_cores;
    // Fall back to the process's initial affinity mask, which includes the shards' cores.
    for (unsigned core = 0; core < numa_all_cpus_ptr->size; ++core) {
        if (numa_bitmask_isbitset(numa_all_cpus_ptr, core) != 0) cores.push_back(core);
    }
    const auto local_core = std::ranges::find(
        cores, numa_node, [](unsigned core) { return numa_node_of_cpu(static_cast<int>(core)); });
    return local_core != cores.end() ? placement{*local_core, static_cast<std::size_t>(numa_node)}
                                     : placement{allowed_cores.front()};
}

/// `settings.eal_args` come last, and suppress the default arguments that they would contradict.
std::vector<std::string> build_eal_arguments(const dpdk_settings& settings, std::size_t shard_count,
                                             placement cpu_placement) {
    const auto has_option = [&](std::initializer_list<std::string_view> options) {
        return std::ranges::any_of(settings.eal_args, [&](const std::string& argument) {
            return std::ranges::any_of(options,
                                       [&](std::string_view option) { return argument.starts_with(option); });
        });
    };
    std::vector<std::string> arguments{"systole", "--log-level=*:error"};
    const auto add = [&](std::initializer_list<std::string> extra_arguments) {
        arguments.insert(arguments.end(), extra_arguments);
    };
    if (!has_option({"--telemetry"})) add({"--no-telemetry"});
    if (!has_option({"-l", "-c", "--lcores"})) add({fmt::format("--lcores=0@{}", cpu_placement.main_core)});
    // Share no runtime files with other processes, so that several daemons can run on one host.
    if (has_option(
            {"--no-huge", "--in-memory", "--huge-", "--socket-mem", "--legacy-mem", "--file-prefix"})) {
        if (!has_option({"--in-memory", "--file-prefix", "--no-shconf"})) add({"--no-shconf"});
    } else if (settings.is_virtual()) {
        add({"--no-huge", "--no-shconf"});
        // Address space for the mbuf pools, in MiB. Only pages that the pools use become resident.
        if (!has_option({"-m"}))
            add({"-m", std::to_string(1024 + 64 * settings.queue_count.value_or(shard_count))});
    } else {
        add({"--in-memory"});
        // Preallocating 2 MiB turns DPDK's abort for missing huge pages into an error return.
        if (cpu_placement.numa_node && !has_option({"-m"})) {
            std::vector<int> megabytes(*cpu_placement.numa_node);
            megabytes.push_back(2);
            add({fmt::format("--socket-mem={}", fmt::join(megabytes, ","))});
        }
    }
    if (settings.is_virtual() && !has_option({"-a", "--allow"})) add({"--no-pci"});
    add({settings.is_virtual() ? "--vdev" : "--allow", settings.device});
    arguments.insert(arguments.end(), settings.eal_args.begin(), settings.eal_args.end());
    return arguments;
}

class eal_environment {
public:
    eal_environment(const dpdk_settings& settings, std::size_t shard_count) {
        const std::vector<unsigned> allowed_cores = os::get_allowed_cores();
        arguments_ = build_eal_arguments(settings, shard_count, choose_placement(settings, allowed_cores));
        for (std::string& argument : arguments_) pointers_.push_back(argument.data());
        pointers_.push_back(nullptr);
        // Format the arguments first, because rte_eal_init modifies them in place.
        const std::string command_line = fmt::to_string(fmt::join(std::span{arguments_}.subspan(1), " "));
        rte_openlog_stream(stderr);
        const int parsed_count = rte_eal_init(static_cast<int>(arguments_.size()), pointers_.data());
        os::set_thread_affinity(allowed_cores);  // rte_eal_init pinned this thread
        if (parsed_count < 0 || static_cast<std::size_t>(parsed_count) + 1 < arguments_.size()) {
            throw std::runtime_error{
                fmt::format("DPDK cannot start with \"{}\"; {}", command_line,
                            !settings.eal_args.empty() ? "check `eal_args` and `device`"
                            : settings.is_virtual()
                                ? "check `device`, and that this user may use it"
                                : "check `device` and reserve huge pages; `systole doctor` says how")};
        }
    }
    eal_environment(const eal_environment&) = delete;
    eal_environment& operator=(const eal_environment&) = delete;
    ~eal_environment() { rte_eal_cleanup(); }

private:
    // DPDK keeps pointers into both vectors.
    std::vector<std::string> arguments_;
    std::vector<char*> pointers_;
};

}  // namespace

void check_dpdk(int result, std::string_view action) {
    if (result < 0)
        throw std::runtime_error{fmt::format("DPDK cannot {}: {}", action, rte_strerror(-result))};
}

std::uint16_t probe_device(const dpdk_settings& settings, std::size_t shard_count) {
    static std::optional<eal_environment> instance;
    if (instance) {
        check_dpdk(rte_dev_probe(settings.device.c_str()), "probe the device " + settings.device);
    } else {
        instance.emplace(settings, shard_count);
    }
    // Look up by name to tell a bond from its members. Some PMDs rename their only port, so fall back to the
    // first port.
    std::uint16_t port = 0;
    if (rte_eth_dev_get_port_by_name(settings.device.substr(0, settings.device.find(',')).c_str(), &port) ==
        0)
        return port;
    if (rte_eth_dev_count_avail() > 0) return rte_eth_find_next(0);
    throw std::runtime_error{fmt::format(
        "DPDK cannot open \"{}\"; {}", settings.device,
        settings.is_virtual() ? "check its arguments, and that this user may use it"
                              : "bind it to vfio-pci and reserve huge pages; `systole doctor` says how")};
}

}  // namespace systole::drivers
