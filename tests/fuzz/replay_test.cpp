#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/fuzz/target.hpp"

namespace systole::fuzz {
namespace {

using fuzz_target = testing::TestWithParam<const target*>;

TEST_P(fuzz_target, passes_on_seed_inputs) {
    const std::vector<input_builder> seeds = GetParam()->make_seeds();
    ASSERT_FALSE(seeds.empty());
    for (const input_builder& seed : seeds) EXPECT_NO_THROW(GetParam()->run(input_reader{seed.buffer}));
}

TEST(fuzz_findings, pass_on_regression_inputs) {
    for (const auto& file : std::filesystem::directory_iterator{"tests/fuzz/findings"}) {
        const std::string name = file.path().filename();
        const auto* const target_entry =
            std::ranges::find(targets, name.substr(0, name.find('-')), &target::name);
        ASSERT_NE(target_entry, targets.end()) << name << " does not start with a target's name";
        std::ifstream stream{file.path()};
        const byte_vector bytes{std::istreambuf_iterator<char>{stream}, {}};
        EXPECT_NO_THROW((*target_entry)->run(input_reader{bytes})) << name;
    }
}

INSTANTIATE_TEST_SUITE_P(all_targets, fuzz_target, testing::ValuesIn(targets),
                         [](const auto& info) { return std::string{info.param->name}; });

}  // namespace
}  // namespace systole::fuzz
