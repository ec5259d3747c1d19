#include <fmt/format.h>
#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <cassert>
#include <set>

#include "drivers/dpdk/settings.hpp"
#include "drivers/uring/ring.hpp"
#include "drivers/uring/udp_port.hpp"
#include "drivers/uring/udp_socket.hpp"
#include "tools/systole/doctor/check_context.hpp"

namespace systole::doctor {
namespace {

/// Issues the ioctl `request` for `interface`, with `response` as ifr_data. Returns false on failure.
bool query_interface(const std::string& interface, unsigned long request, void* response) {
    const os::descriptor socket{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    ifreq interface_request{};
    interface.copy(interface_request.ifr_name, IFNAMSIZ - 1);
    interface_request.ifr_data = static_cast<char*>(response);
    return ioctl(socket.get(), request, &interface_request) == 0;
}

/// Returns the value of `key` in a DPDK `device` string such as "net_af_xdp0,iface=eth0"; empty if absent.
std::string get_device_argument(const std::string& device, const std::string& key) {
    const std::size_t key_offset = device.find(',' + key + '=');
    if (key_offset == std::string::npos) return "";
    const std::string remainder = device.substr(key_offset + key.size() + 2);
    return remainder.substr(0, remainder.find(','));
}

const drivers::dpdk_settings& get_dpdk_settings(const check_context& context) {
    return std::any_cast<const drivers::dpdk_settings&>(context.settings.io.driver_options);
}

void check_numa(check_context& context, const std::string& device_directory) {
    const std::int64_t numa_node = context.host.read_integer(device_directory + "/numa_node").value_or(-1);
    if (numa_node < 0) return context.report_ok("numa", "the NIC has no NUMA affinity");
    const std::string cpu_list_path = fmt::format("/sys/devices/system/node/node{}/cpulist", numa_node);
    const std::vector<unsigned> local_cores = context.host.read_core_list(cpu_list_path);
    for (const unsigned core : context.settings.io.cores) {
        if (std::ranges::count(local_cores, core) > 0) continue;
        return context.report_warning(
            "numa", fmt::format("core {} is not on the NIC's node {}; choose `cores` from {}", core,
                                numa_node, context.host.read_first_line(cpu_list_path)));
    }
    context.report_ok("numa", fmt::format("the NIC and all pinned shards are on node {}", numa_node));
}

void check_transparent_huge_pages(check_context& context) {
    const std::string file = "/sys/kernel/mm/transparent_hugepage/enabled";
    if (context.host.read_integer("/proc/sys/vm/nr_hugepages") > 0)
        return context.report_ok("huge pages", "the tables will use reserved huge pages");
    if (context.host.has_file(file) &&
        context.host.read_first_line(file).find("[never]") == std::string::npos)
        return context.report_ok("huge pages", "the tables will use transparent huge pages");
    context.report_warning(
        "huge pages", "no reserved or transparent huge pages are available, which slows large peer tables",
        {context.host.has_file(file) ? "echo madvise > " + file : "sysctl -w vm.nr_hugepages=256"});
}

void check_reserved_huge_pages(check_context& context, const std::string& device_directory) {
    constexpr std::int64_t base_page_count = 32;  // in pages of 2 MiB
    constexpr std::int64_t pages_per_queue = 24;
    const io_settings& io = context.settings.io;
    const auto queue_count = static_cast<std::int64_t>(
        get_dpdk_settings(context).queue_count.value_or(io.cores.size() > 1 ? io.cores.size() + 1 : 1));
    const std::int64_t required_page_count = base_page_count + queue_count * pages_per_queue;
    const std::int64_t numa_node = context.host.read_integer(device_directory + "/numa_node").value_or(-1);
    const std::string directory = numa_node < 0
                                      ? "/sys/kernel/mm/hugepages/"
                                      : fmt::format("/sys/devices/system/node/node{}/hugepages/", numa_node);
    const auto read_page_count = [&](const char* page_size_directory, const char* name) {
        return context.host.read_integer(directory + page_size_directory + name).value_or(0);
    };
    const char* const counter_file = context.is_node_running ? "/nr_hugepages" : "/free_hugepages";
    const std::int64_t available_page_count = read_page_count("hugepages-2048kB", counter_file) +
                                              512 * read_page_count("hugepages-1048576kB", counter_file);
    const std::string detail = fmt::format("{} MiB are available to the NIC, which needs {} MiB",
                                           2 * available_page_count, 2 * required_page_count);
    if (available_page_count >= required_page_count) return context.report_ok("huge pages", detail);
    context.report_error("huge pages", detail,
                         {fmt::format("echo {} > {}hugepages-2048kB/nr_hugepages",
                                      read_page_count("hugepages-2048kB", "/nr_hugepages") +
                                          required_page_count - available_page_count,
                                      directory)});
}

std::vector<std::string> make_vfio_bind_commands(const host_files& host, const std::string& address) {
    assert(is_shell_safe_name(address));
    const std::string directory = "/sys/bus/pci/devices/" + address;
    std::vector<std::string> commands;
    if (!host.has_file("/sys/bus/pci/drivers/vfio-pci")) commands.emplace_back("modprobe vfio-pci");
    commands.push_back(fmt::format("echo vfio-pci > {}/driver_override", directory));
    if (!host.read_link_name(directory + "/driver").empty()) {
        const auto interfaces = host.list_directory(directory + "/net");
        commands.push_back(fmt::format("echo {} > {}/driver/unbind", address, directory));
        if (!interfaces.empty())
            commands.back() += fmt::format("  # the host loses {}", fmt::join(interfaces, ", "));
    }
    commands.push_back(fmt::format("echo {} > /sys/bus/pci/drivers_probe", address));
    return commands;
}

void check_iommu(check_context& context, const std::string& address, const std::string& directory) {
    const std::string group = context.host.read_link_name(directory + "/iommu_group");
    if (group.empty())
        return context.report_error("iommu",
                                    "the IOMMU is disabled; also enable VT-d or AMD-Vi in the firmware",
                                    {format_boot_parameter_command("iommu", "intel_iommu=on iommu=pt")});
    if (context.host.has_file("/dev/vfio/noiommu-" + group))
        return context.report_warning("iommu",
                                      "VFIO is in no-IOMMU mode, so the NIC can write to any memory");
    for (const std::string& group_device : context.host.list_directory(directory + "/iommu_group/devices")) {
        const std::string driver =
            context.host.read_link_name("/sys/bus/pci/devices/" + group_device + "/driver");
        if (group_device == address || driver.empty() || driver == "vfio-pci" || driver == "pcieport" ||
            driver == "pci-stub")
            continue;
        return context.report_error(
            "iommu",
            fmt::format("{} is in the NIC's IOMMU group {} and is bound to {}", group_device, group, driver),
            make_vfio_bind_commands(context.host, group_device));
    }
    context.report_ok("iommu", fmt::format("the NIC is in IOMMU group {}", group));
}

void check_pci(check_context& context) {
    const std::string address = get_dpdk_settings(context).get_pci_address();
    const std::string directory = "/sys/bus/pci/devices/" + address;
    if (!is_shell_safe_name(address) || !context.host.has_file(directory))
        return context.report_error(
            "binding",
            fmt::format("there is no PCI device {:?}; set `device` to one of those listed by", address),
            {"lspci -D -d ::0200"});
    const std::string driver = context.host.read_link_name(directory + "/driver");
    if (driver == "mlx5_core" || driver == "mlx4_core") {
        context.report_ok("binding", driver + " shares the NIC with DPDK");
    } else {
        check_iommu(context, address, directory);
        if (driver == "vfio-pci") {
            context.report_ok("binding", address + " is bound to vfio-pci");
        } else {
            context.report_error("binding",
                                 fmt::format("{} is bound to {}, not vfio-pci", address,
                                             driver.empty() ? "no driver" : driver),
                                 make_vfio_bind_commands(context.host, address));
        }
    }
    check_reserved_huge_pages(context, directory);
    check_numa(context, directory);
}

/// Returns an address of `interface`, ignoring link-local ones, which are assigned automatically.
std::optional<net::ip_address> find_kernel_address(const std::string& interface) {
    for (const drivers::host_address& entry : drivers::list_host_addresses()) {
        if (entry.interface == interface && !entry.address.is_link_local()) return entry.address;
    }
    return std::nullopt;
}

void check_virtual_device(check_context& context) {
    const std::string& device = get_dpdk_settings(context).device;
    check_transparent_huge_pages(context);
    const std::string interface = get_device_argument(device, "iface");
    if (interface.empty() || device.starts_with("net_tap")) return;
    if (!is_shell_safe_name(interface) || if_nametoindex(interface.c_str()) == 0)
        return context.report_error(
            "binding",
            fmt::format("there is no interface {:?}; set `iface` to one of those listed by", interface),
            {"ip -brief link"});
    check_numa(context, "/sys/class/net/" + interface + "/device");
    if (!device.starts_with("net_af_xdp")) return;
    if (const auto address = find_kernel_address(interface)) {
        // A macvlan has no native XDP, so the suggested device is a packet socket.
        return context.report_warning(
            "binding",
            fmt::format(
                R"(AF_XDP will make the kernel's address {} on {} unreachable; to share the port, use driver = "uring", or device = "net_af_packet0,iface=systole0" after)",
                to_text(*address), interface),
            {fmt::format("ip link add name systole0 link {} up type macvlan mode bridge", interface)});
    }
    ethtool_channels channels{.cmd = ETHTOOL_GCHANNELS};
    if (!query_interface(interface, SIOCETHTOOL, &channels)) return;
    const unsigned long xdp_queue_count =
        std::max(std::strtoul(get_device_argument(device, "queue_count").c_str(), nullptr, 10), 1UL);
    const unsigned queue_count = channels.combined_count + channels.rx_count;
    if (queue_count <= xdp_queue_count)
        return context.report_ok("binding",
                                 fmt::format("AF_XDP takes all of {}'s traffic from the kernel", interface));
    context.report_warning(
        "binding",
        fmt::format(
            "AF_XDP reads {} of {}'s {} queues; heartbeats on the others are lost unless rules steer them",
            xdp_queue_count, interface, queue_count),
        {fmt::format("ethtool --set-channels {} {} {}", interface,
                     channels.combined_count > 0 ? "combined" : "rx", xdp_queue_count)});
}

void check_timestamps(check_context& context, const std::string& interface) {
    assert(is_shell_safe_name(interface));
    ethtool_ts_info capabilities{.cmd = ETHTOOL_GET_TS_INFO};
    hwtstamp_config timestamp_config{};
    if (!query_interface(interface, SIOCETHTOOL, &capabilities) ||
        (capabilities.rx_filters & 1U << HWTSTAMP_FILTER_ALL) == 0)
        return context.report_ok(
            "timestamps",
            interface + " cannot timestamp every packet in hardware, so software timestamps are used");
    if (query_interface(interface, SIOCGHWTSTAMP, &timestamp_config) &&
        timestamp_config.rx_filter == HWTSTAMP_FILTER_ALL)
        return context.report_ok("timestamps", interface + " timestamps every packet in hardware");
    context.report_warning(
        "timestamps", interface + " supports hardware timestamps for every packet, but they are disabled",
        {fmt::format("hwstamp_ctl -i {} -t {} -r 1  # from linuxptp; it applies to the whole NIC", interface,
                     timestamp_config.tx_type)});
}

void check_socket_buffers(check_context& context) {
    std::vector<std::string> fixes;
    for (const auto& [name, required_size] : {std::pair{"rmem_max", drivers::receive_buffer_size},
                                              std::pair{"wmem_max", drivers::send_buffer_size}}) {
        if (context.host.read_integer(std::string{"/proc/sys/net/core/"} + name) < required_size)
            fixes.push_back(fmt::format("sysctl -w net.core.{}={}", name, required_size));
    }
    if (fixes.empty())
        return context.report_ok("socket buffers",
                                 "rmem_max and wmem_max allow the buffer sizes that the engine requests");
    context.report_warning(
        "socket buffers",
        "without CAP_NET_ADMIN, rmem_max or wmem_max limits the buffers, so a shorter stall drops heartbeats",
        fixes);
}

// All network namespaces share the neighbour table, but gc_thresh3 is visible only in the initial one.
void check_neighbour_table(check_context& context) {
    for (const bool is_v4 : {true, false}) {
        std::set<decltype(net::ip_address::octets)> hosts;
        for (const peer_settings& peer : context.settings.peers) {
            if (peer.address.address.is_v4() == is_v4 &&
                (find_bfd_settings(peer) == nullptr || !find_bfd_settings(peer)->path.is_multihop()))
                hosts.insert(peer.address.address.octets);
        }
        const auto required_entry_count = 2 * std::ssize(hosts);
        const std::string family = is_v4 ? "ipv4" : "ipv6";
        const auto max_entry_count =
            context.host.read_integer("/proc/sys/net/" + family + "/neigh/default/gc_thresh3");
        if (!max_entry_count || *max_entry_count >= required_entry_count) continue;
        context.report_warning(
            "neighbours",
            fmt::format("the neighbour table holds at most {} {} entries, and up to {} peers may be on-link",
                        *max_entry_count, family, required_entry_count / 2),
            {fmt::format(
                "sysctl -w net.{0}.neigh.default.gc_thresh2={1} net.{0}.neigh.default.gc_thresh3={2}", family,
                required_entry_count, 2 * required_entry_count)});
    }
}

void check_kernel_sockets(check_context& context) {
    try {
        const drivers::ring probe_ring{8, 16};
        context.report_ok("io_uring", "io_uring is allowed and has the required features");
    } catch (const std::runtime_error& error) {
        context.report_error("io_uring", error.what());
        if (context.host.read_integer("/proc/sys/kernel/io_uring_disabled") > 0)
            context.findings.back().fixes = {"sysctl -w kernel.io_uring_disabled=0"};
    }
    check_socket_buffers(context);
    check_neighbour_table(context);
    check_transparent_huge_pages(context);
    const net::ip_address& listen_address = context.settings.io.listen.address;
    std::set<std::string> interfaces;
    for (const ifreq& entry : drivers::find_interfaces(listen_address)) interfaces.emplace(entry.ifr_name);
    if (interfaces.empty() && !listen_address.is_wildcard())
        context.report_warning(
            "binding",
            fmt::format("no interface has {}; set `listen` to one of the addresses listed by",
                        to_text(listen_address)),
            {"ip -brief address"});
    for (const std::string& interface : interfaces) {
        if (!is_shell_safe_name(interface)) continue;
        check_timestamps(context, interface);
        if (interfaces.size() == 1) check_numa(context, "/sys/class/net/" + interface + "/device");
    }
}

}  // namespace

void check_network(check_context& context) {
    const io_settings& io = context.settings.io;
    if (!io.driver->has_ip_stack) return check_kernel_sockets(context);
    if (const auto* const dpdk = std::any_cast<drivers::dpdk_settings>(&io.driver_options))
        dpdk->is_virtual() ? check_virtual_device(context) : check_pci(context);
    context.report_ok("timestamps",
                      "hardware timestamps are used if the device supports them; `systole status` shows the "
                      "source while the engine runs");
}

}  // namespace systole::doctor
