// Overhead of group membership: a daemon's total CPU time per heartbeat, over loopback.
#include <fmt/core.h>

#include <thread>

#include "bench/loopback_listener.hpp"
#include "bench/loopback_node.hpp"
#include "client/group_view.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"

namespace systole::bench {
namespace {

/// One swarm, watched with identical settings by a member of a three-member group and by a standalone daemon.
class group_ingest_testbed {
public:
    static constexpr std::size_t peer_count = 2000;

    group_ingest_testbed() {
        // Nodes 0 to 2 are the members, node 3 is the standalone daemon, and node 4 is the swarm.
        std::vector<launch_settings> nodes;
        for (const auto& [socket, address] : std::array<loopback_listener, 5>{}) {
            launch_settings& node = nodes.emplace_back(make_loopback_settings(nodes.size()));
            node.listen_address = fmt::format("127.0.0.1:{}", ntohs(address.sin_port));
            node.default_interval = 20ms;
        }
        launch_settings& swarm = nodes[4];
        swarm.name = "s";
        for (std::size_t peer_index = 0; peer_index < peer_count; ++peer_index)
            nodes[0].extra_tables +=
                format_peer_table(format_swarm_peer_name(swarm.name, peer_index), swarm.listen_address);
        nodes[3].extra_tables = nodes[0].extra_tables;
        for (launch_settings& node : std::span{nodes}.first(3)) {
            node.extra_tables +=
                fmt::format("[group]\nmembers = {{ {} = {:?}, {} = {:?}, {} = {:?} }}\nstate_dir = {:?}\n",
                            nodes[0].name, nodes[0].listen_address, nodes[1].name, nodes[1].listen_address,
                            nodes[2].name, nodes[2].listen_address, node.name);
        }
        launcher_.start_swarm(swarm, peer_count);
        member = {nodes[0].name, launcher_.start_daemon(nodes[0]).get_pid()};
        launcher_.start_daemon(nodes[1]);
        launcher_.start_daemon(nodes[2]);
        standalone = {nodes[3].name, launcher_.start_daemon(nodes[3]).get_pid()};
        std::this_thread::sleep_for(1s);
    }

    struct daemon_handle {
        [[nodiscard]] batch_timing read_totals() const {
            clockid_t clock = 0;
            ensure(clock_getcpuclockid(pid, &clock) == 0, "clock_getcpuclockid() failed for node " + name);
            return {get_cpu_time(clock),
                    client::attachment{name}.get_segment().shards[0].counters.heartbeat_count.get()};
        }

        [[nodiscard]] double compute_cost_since(const batch_timing& before) const {
            const batch_timing after = read_totals();
            ensure(after.item_count > before.item_count + peer_count,
                   fmt::format("node {} received only {} heartbeats from {} peers in one round", name,
                               after.item_count - before.item_count, peer_count));
            return to_real(after.elapsed - before.elapsed) /
                   static_cast<double>(after.item_count - before.item_count);
        }

        std::string name;
        pid_t pid = 0;
    };
    daemon_handle member;
    daemon_handle standalone;

private:
    node_launcher launcher_{get_tools_directory()};
};

benchmark_results measure_group_ingest() {
    const group_ingest_testbed testbed;
    sample_set member_costs;
    sample_set standalone_costs;
    for (int round = 0; round < 11; ++round) {
        const std::array before{testbed.member.read_totals(), testbed.standalone.read_totals()};
        std::this_thread::sleep_for(500ms);
        member_costs.add(testbed.member.compute_cost_since(before[0]));
        standalone_costs.add(testbed.standalone.compute_cost_since(before[1]));
    }
    client::attachment attachment{testbed.member.name};
    ensure(!read_view(attachment).is_stale, "the member's view is stale: the group has no quorum");
    return {
        {"ingest_group", member_costs.get_median(), standalone_costs.get_median(), "ns",
         fmt::format("CPU time per heartbeat, against a standalone daemon; target 1; maximum {:.0f} against "
                     "{:.0f}",
                     member_costs.get_max(), standalone_costs.get_max())}};
}

const registration group_ingest_registration{{"ingest_group"}, measure_group_ingest};

}  // namespace
}  // namespace systole::bench
