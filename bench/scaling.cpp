// Scaling to two shards, and the cost of software steering and of IPv6.
#include <fmt/core.h>

#include "bench/memory_testbed.hpp"

namespace systole::bench {
namespace {

benchmark_results measure_scaling() {
    const scoped_affinity affinity{scoped_affinity::role::engine};
    memory_testbed one_shard{{}};
    memory_testbed two_shards{{.peer_count = 20'000, .shard_count = 2}};
    memory_testbed cross_steered{{.peer_count = 20'000, .shard_count = 2, .is_cross_steered = true}};
    memory_testbed ipv6{{.is_ipv6 = true}};
    // Upper bound for this machine: a round of two independent shards also waits for the slower core.
    memory_testbed independent_shards{
        {.peer_count = 20'000, .shard_count = 2, .should_bypass_steering = true}};
    const auto times = run_interleaved(
        {[&] { return one_shard.measure_ingest(); }, [&] { return two_shards.measure_ingest(); },
         [&] { return cross_steered.measure_ingest(); }, [&] { return ipv6.measure_ingest(); },
         [&] { return independent_shards.measure_ingest(); }},
        31, 15ms);
    for (const memory_testbed* testbed :
         {&one_shard, &two_shards, &cross_steered, &ipv6, &independent_shards})
        testbed->ensure_no_errors();
    return {{"two_shards", 1e3 / times[1].get_median(), 1e3 / times[0].get_median(), "M/s",
             fmt::format("against one shard, 10,000 peers each; target 1.9; slowest round {:.1f}; two that "
                         "are independent {:.1f}",
                         1e3 / times[1].get_max(), 1e3 / times[4].get_median())},
            {"hand_over", 2 * times[2].get_median(), 2 * times[1].get_median(), "ns",
             fmt::format("CPU time when every frame crosses cores, against none; slowest round {:.1f}",
                         2 * times[2].get_max())},
            {"ipv6", times[3].get_median(), times[0].get_median(), "ns",
             fmt::format("against IPv4; slowest round {:.1f}", times[3].get_max())}};
}

const registration scaling_registration{{"two_shards", "hand_over", "ipv6"}, measure_scaling};

}  // namespace
}  // namespace systole::bench
