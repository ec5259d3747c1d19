#pragma once

#include "bench/forked_process.hpp"
#include "client/attachment.hpp"
#include "tools/systole/demo/node_launcher.hpp"

namespace systole::bench {

enum class bfd_speaker { bird, frr, bare_loop, uring, uring_sleeping, xdp, xdp_sleeping, memif };

/// Runs the BFD speaker under test on one core, and a load generator that simulates its neighbours on
/// another. They are connected by memif, or by a veth pair between two network namespaces, which requires
/// root.
///
/// The generator is a systoled with the DPDK driver and one local address per session. All session state is
/// read from the generator's segment, so that every speaker is measured in the same way.
class bfd_testbed {
public:
    struct settings {
        bfd_speaker speaker;
        std::uint32_t peer_count;
        duration interval;
    };

    /// Totals since the testbed started.
    struct traffic_counters {
        instant sample_time;
        duration speaker_cpu_time;
        std::uint64_t to_speaker_count;
        std::uint64_t from_speaker_count;
    };

    struct session_counts {
        std::uint64_t flap_count;
        std::uint32_t up_count;  ///< sessions that are Up and have negotiated `interval`
        duration max_gap;        ///< the longest gap between two of the speaker's packets in one session
    };

    explicit bfd_testbed(const settings& testbed_settings);
    bfd_testbed(const bfd_testbed&) = delete;
    bfd_testbed& operator=(const bfd_testbed&) = delete;
    ~bfd_testbed();

    [[nodiscard]] traffic_counters count_traffic() const;
    [[nodiscard]] session_counts count_sessions() const;

    /// Throws std::runtime_error with the log if any process has exited.
    void check_processes_running() const { launcher_.check_processes_running(); }

private:
    [[nodiscard]] std::string format_for_each_peer(std::string_view pattern) const;
    [[nodiscard]] std::vector<std::string> make_command_prefix(scoped_affinity::role role) const;
    void run_shell(pid_t namespace_pid, const std::string& script) const;
    pid_t start_speaker_process(const std::vector<std::string>& command);
    pid_t start_daemon(scoped_affinity::role role, bool should_busy_poll, const std::string& dpdk_device);
    pid_t start_speaker();
    pid_t create_network_namespace();
    void create_veth_pair();

    settings settings_;
    node_launcher launcher_{get_tools_directory()};
    pid_t speaker_namespace_pid_ = 0;  // the process that keeps the namespace alive; 0 with memif
    pid_t generator_namespace_pid_ = 0;
    std::optional<forked_process> bare_loop_;
    std::optional<client::attachment> generator_;
    clockid_t speaker_cpu_clock_{};
};

}  // namespace systole::bench
