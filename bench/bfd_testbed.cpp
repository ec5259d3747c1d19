#include "bench/bfd_testbed.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <thread>

#include "drivers/uring/udp_socket.hpp"
#include "tools/systole/demo/memif_testbed.hpp"
#include "tools/systole/status/bfd_sessions.hpp"

namespace systole::bench {
namespace {

using core_role = scoped_affinity::role;

constexpr std::string_view speaker_address = "198.18.0.1";
constexpr std::uint32_t first_neighbour_address = 0xc612'0100;  // 198.18.1.0
constexpr std::string_view generator_mac = "02:00:00:00:00:02";
constexpr const char* xdp_device = "net_af_xdp0,iface=eth0";
constexpr int niceness = -20;  // minimizes interference from other processes

std::string make_node_name(core_role role) {
    return fmt::format("bfd-{}-{}", role == core_role::engine ? "speaker" : "generator", getpid());
}

/// Lower bound for a speaker on kernel sockets. Reflects each packet after copying My Discriminator to Your
/// Discriminator and changing Poll to Final. It has no session state, timers, timestamps or TTL check.
[[noreturn]] void run_reflector() {
    const os::descriptor socket = drivers::open_udp_socket(AF_INET, false);
    drivers::set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, drivers::receive_buffer_size);
    drivers::set_option(socket, IPPROTO_IP, IP_TTL, int{bfd::max_ttl});
    const net::endpoint local_endpoint = net::parse_endpoint(speaker_address, bfd::single_hop_port);
    drivers::bind_socket(socket, drivers::socket_address::from_endpoint(local_endpoint, AF_INET),
                         "the BFD reflector");
    std::array<std::array<std::uint8_t, bfd::control_packet::size>, net::max_burst_size> packets{};
    std::array<sockaddr_in, net::max_burst_size> source_addresses{};
    std::array<iovec, net::max_burst_size> iovecs{};
    std::array<mmsghdr, net::max_burst_size> messages{};
    for (std::size_t index = 0; index < messages.size(); ++index) {
        iovecs[index] = {packets[index].data(), packets[index].size()};
        messages[index].msg_hdr = {&source_addresses[index], sizeof(sockaddr_in), &iovecs[index], 1};
    }
    while (true) {
        const int count = recvmmsg(socket.get(), messages.data(), messages.size(), MSG_DONTWAIT, nullptr);
        if (count <= 0) continue;
        for (std::size_t index = 0; index < static_cast<std::size_t>(count); ++index) {
            auto& packet = packets[index];
            std::copy_n(&packet[4], 4, &packet[bfd::your_discriminator_offset]);
            if ((packet[1] & bfd::poll_bit) != 0) packet[1] ^= bfd::poll_bit | bfd::final_bit;
            source_addresses[index].sin_port = htons(bfd::single_hop_port);
        }
        sendmmsg(socket.get(), messages.data(), static_cast<unsigned>(count), 0);
    }
}

}  // namespace

bfd_testbed::bfd_testbed(const settings& testbed_settings) : settings_{testbed_settings} {
    const bool has_veth = testbed_settings.speaker != bfd_speaker::memif;
    if (has_veth) create_veth_pair();
    start_daemon(
        core_role::load, true,
        has_veth ? xdp_device : memif_testbed::format_device_arguments("server", launcher_.get_directory()));
    generator_.emplace(make_node_name(core_role::load));
    ensure(clock_getcpuclockid(start_speaker(), &speaker_cpu_clock_) == 0,
           "clock_getcpuclockid() failed: the BFD speaker exited at start-up");
}

bfd_testbed::~bfd_testbed() { launcher_.terminate_processes(); }

pid_t bfd_testbed::create_network_namespace() {
    const child_process& namespace_process =
        launcher_.start_process({"unshare", "--net", "sh", "-c", "echo; exec cat"});
    ensure(namespace_process.read_line(5s).has_value(),
           "`unshare --net` failed; network namespaces require root");
    return namespace_process.get_pid();
}

// Neighbour entries are permanent because the host-wide gc_thresh3 limits dynamic entries to about 1,000.
void bfd_testbed::create_veth_pair() {
    speaker_namespace_pid_ = create_network_namespace();
    generator_namespace_pid_ = create_network_namespace();
    run_shell(speaker_namespace_pid_,
              fmt::format("ip link add eth0 up type veth peer name eth0 address {} netns {}", generator_mac,
                          generator_namespace_pid_));
    run_shell(generator_namespace_pid_, "ip link set eth0 up");
    if (settings_.speaker == bfd_speaker::xdp || settings_.speaker == bfd_speaker::xdp_sleeping) return;
    const std::string neighbour_commands = format_for_each_peer(
        fmt::format("neighbour add {{0}} lladdr {} dev eth0 nud permanent\n", generator_mac));
    run_shell(speaker_namespace_pid_,
              fmt::format("ip link set lo up && ip address add {}/15 dev eth0 && ip -batch {}",
                          speaker_address, launcher_.write_file("neighbours", neighbour_commands).string()));
}

pid_t bfd_testbed::start_speaker() {
    const std::filesystem::path& directory = launcher_.get_directory();
    const auto interval = settings_.interval / 1ms;
    switch (settings_.speaker) {
        case bfd_speaker::uring: return start_daemon(core_role::engine, true, "");
        case bfd_speaker::uring_sleeping: return start_daemon(core_role::engine, false, "");
        case bfd_speaker::xdp: return start_daemon(core_role::engine, true, xdp_device);
        case bfd_speaker::xdp_sleeping: return start_daemon(core_role::engine, false, xdp_device);
        case bfd_speaker::memif:
            return start_daemon(core_role::engine, true,
                                memif_testbed::format_device_arguments("client", directory));
        case bfd_speaker::bird: {
            const std::string config = fmt::format(
                "router id {};\nprotocol device {{}}\nprotocol bfd {{\n"
                "interface \"eth0\" {{ interval {} ms; multiplier 3; }};\n{}}}\n",
                speaker_address, interval, format_for_each_peer("neighbor {0} dev \"eth0\";\n"));
            return start_speaker_process(
                {"bird", "-f", "-c", launcher_.write_file("bird.conf", config), "-s", directory / "bird"});
        }
        case bfd_speaker::frr: {
            const auto start_frr_daemon = [&](const std::string& name, const std::string& config) {
                std::vector<std::string> command{"/usr/lib/frr/" + name,
                                                 "-P",
                                                 "0",
                                                 "--vty_socket",
                                                 directory,
                                                 "-z",
                                                 directory / "zebra",
                                                 "-i",
                                                 directory / (name + ".pid"),
                                                 "-f",
                                                 launcher_.write_file(name + ".conf", config)};
                if (name == "bfdd") command.insert(command.end(), {"--bfdctl", directory / "bfdd"});
                return start_speaker_process(command);
            };
            run_shell(speaker_namespace_pid_, fmt::format("chown frr {:?}", directory.string()));
            start_frr_daemon("zebra", "");
            for (; !exists(directory / "zebra"); std::this_thread::sleep_for(10ms)) check_processes_running();
            return start_frr_daemon(
                "bfdd",
                "bfd\n" +
                    format_for_each_peer(fmt::format(
                        "peer {{0}} interface eth0\nreceive-interval {0}\ntransmit-interval {0}\nexit\n",
                        interval)));
        }
        case bfd_speaker::bare_loop: break;
    }
    return bare_loop_
        .emplace([&] {
            const scoped_affinity affinity{core_role::engine};
            const os::descriptor namespace_file{
                open(fmt::format("/proc/{}/ns/net", speaker_namespace_pid_).c_str(), O_RDONLY | O_CLOEXEC)};
            os::check_syscall(setns(namespace_file.get(), CLONE_NEWNET),
                              "setns() to the speaker's network namespace failed");
            setpriority(PRIO_PROCESS, 0, niceness);
            run_reflector();
        })
        .get_pid();
}

pid_t bfd_testbed::start_daemon(core_role role, bool should_busy_poll, const std::string& dpdk_device) {
    const bool is_speaker = role == core_role::engine;
    const std::string address_pattern =
        is_speaker ? "address = \"{0}\"\n"
                   : fmt::format("address = \"{}\"\nlocal_address = \"{{0}}\"\n", speaker_address);
    launch_settings node{.name = make_node_name(role),
                         .listen_address = std::string{is_speaker ? speaker_address : "198.18.0.2"},
                         .is_insecure = true,
                         .dpdk_device = dpdk_device,
                         .default_interval = settings_.interval,
                         .extra_tables = format_for_each_peer(
                             "[[peer]]\nname = \"p{1}\"\nprotocol = \"bfd\"\n" + address_pattern),
                         .command_prefix = make_command_prefix(role)};
    if (should_busy_poll) node.core = scoped_affinity::get_core(role);
    if (!dpdk_device.empty()) node.dpdk_prefix_length = 15;
    return launcher_.start_daemon(node).get_pid();
}

pid_t bfd_testbed::start_speaker_process(const std::vector<std::string>& command) {
    std::vector<std::string> command_line = make_command_prefix(core_role::engine);
    command_line.insert(command_line.end(), command.begin(), command.end());
    return launcher_.start_process(command_line).get_pid();
}

std::vector<std::string> bfd_testbed::make_command_prefix(core_role role) const {
    std::vector<std::string> command_line{"taskset", "-c", std::to_string(scoped_affinity::get_core(role))};
    if (geteuid() == 0) command_line.insert(command_line.end(), {"nice", "-n", std::to_string(niceness)});
    // FRR opens a socket for each session.
    if (const pid_t namespace_pid =
            role == core_role::engine ? speaker_namespace_pid_ : generator_namespace_pid_;
        namespace_pid != 0)
        command_line.insert(command_line.end(), {"prlimit", "--nofile=8192", "nsenter", "--net", "--target",
                                                 std::to_string(namespace_pid)});
    return command_line;
}

void bfd_testbed::run_shell(pid_t namespace_pid, const std::string& script) const {
    const child_process shell_process{
        {"nsenter", "--net", "--target", std::to_string(namespace_pid), "sh", "-c", script + " && echo"},
        launcher_.get_log_path()};
    if (!shell_process.read_line(30s)) launcher_.throw_with_log(script + " failed");
}

// In `pattern`, {0} is the neighbour's address and {1} is its index.
std::string bfd_testbed::format_for_each_peer(std::string_view pattern) const {
    std::string text;
    for (std::uint32_t peer_index = 0; peer_index < settings_.peer_count; ++peer_index)
        text += fmt::format(fmt::runtime(pattern),
                            to_text(net::ip_address::from_v4(htonl(first_neighbour_address + peer_index))),
                            peer_index);
    return text;
}

bfd_testbed::traffic_counters bfd_testbed::count_traffic() const {
    const shm::shard_counters& counters = generator_->get_segment().shards[0].counters;
    return {monotonic_now(), get_cpu_time(speaker_cpu_clock_), counters.sent_count.get(),
            counters.heartbeat_count.get()};
}

bfd_testbed::session_counts bfd_testbed::count_sessions() const {
    session_counts counts{};
    for (std::uint32_t peer_index = 0; peer_index < settings_.peer_count; ++peer_index) {
        if (peer_index % 4096 == 4095)
            std::this_thread::sleep_for(2ms);  // this thread shares a core with the speaker or the generator
        const auto session = read_bfd_status(generator_->get_segment().bfd_details[peer_index]);
        if (!session) continue;
        counts.flap_count += session->flap_count;
        counts.up_count += session->local.state == bfd::state::up &&
                           session->tx_interval == settings_.interval &&
                           session->detection_time == 3 * settings_.interval;
        counts.max_gap = std::max(counts.max_gap, session->max_rx_gap);
    }
    return counts;
}

}  // namespace systole::bench
