// Seeded runs of a whole group with injected faults, which search for a violation of its properties.
#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>

#include "tests/engine/group/fault_injection_run.hpp"

namespace systole::group::test {
namespace {

using testing::Contains;
using testing::IsEmpty;

TEST(seeded, ten_thousand_runs_violate_no_property) {
    const char* const seed_text = std::getenv("SYSTOLE_SEED");
    const std::uint64_t first_seed = seed_text != nullptr ? std::stoull(seed_text) : 1;
    const std::uint64_t last_seed = seed_text != nullptr ? first_seed : 10'000;
    std::size_t view_count = 0;
    std::size_t torn_write_count = 0;
    for (std::uint64_t seed = first_seed; seed <= last_seed; ++seed) {
        const fault_injection_run run{seed};
        ASSERT_THAT(run.group.violations, IsEmpty()) << "replay with SYSTOLE_SEED=" << seed;
        view_count += run.group.history.size();
        torn_write_count += run.group.torn_write_count;
    }
    std::cout << view_count << " views, " << torn_write_count << " torn writes\n";
}

TEST(seeded, detects_an_undersized_quorum_and_replays_the_failure) {
    std::uint64_t seed = 1;
    while (seed < 100 && !fault_injection_run{seed, 1}.group.violations.contains("agreement")) ++seed;
    const fault_injection_run run{seed, 1};
    const fault_injection_run replay{seed, 1};
    EXPECT_THAT(run.group.violations, Contains("agreement"));
    EXPECT_THAT(run.group.violations, Contains("validity"));
    EXPECT_EQ(replay.group.now, run.group.now);
    for (member_index member_id = 0; member_id < run.group.size(); ++member_id)
        EXPECT_EQ(replay.group.monitors[member_id].file, run.group.monitors[member_id].file);
}

}  // namespace
}  // namespace systole::group::test
