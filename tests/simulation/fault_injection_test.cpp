// Seeded simulations of production nodes and a reader. Each test runs SYSTOLE_SEEDS seeds (default 100),
// starting at SYSTOLE_FIRST_SEED (default 0). SYSTOLE_SEED=N runs only the seed N.
#include <cstdlib>

#include "tests/simulation/reload_cluster.hpp"

namespace systole::test {
namespace {

std::optional<std::uint64_t> get_env_integer(const char* variable) {
    const char* const text = getenv(variable);
    return text != nullptr ? std::optional{std::stoull(text)} : std::nullopt;
}

template <class Cluster>
void run_seed(std::uint64_t seed, int fault_count) {
    SCOPED_TRACE("SYSTOLE_SEED=" + std::to_string(seed));
    Cluster{seed}.run_scenario(fault_count);
}

template <class Cluster>
void run_selected_seeds(int fault_count) {
    const auto single_seed = get_env_integer("SYSTOLE_SEED");
    const std::uint64_t first_seed = single_seed.value_or(get_env_integer("SYSTOLE_FIRST_SEED").value_or(0));
    const std::uint64_t seed_count = single_seed ? 1 : get_env_integer("SYSTOLE_SEEDS").value_or(100);
    for (std::uint64_t seed = first_seed; seed < first_seed + seed_count && !testing::Test::HasFailure();
         ++seed)
        run_seed<Cluster>(seed, fault_count);
}

TEST(fault_injection, ignores_requests_whose_response_the_monitor_dropped) {
    for (const std::uint64_t seed : {3774, 9252}) run_seed<fault_injection_cluster>(seed, 60);
}

TEST(fault_injection, detects_every_crash_and_suspects_no_fault_free_peer) {
    run_selected_seeds<fault_injection_cluster>(60);
}

TEST(fault_injection, holds_invariants_with_shards_bfd_and_reloads) {
    run_selected_seeds<reload_cluster>(25);
}

}  // namespace
}  // namespace systole::test
