#include "engine/shard/deadline_index.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include <rapidcheck/gtest.h>

namespace systole {
namespace {

RC_GTEST_PROP(deadline_index, yields_exactly_what_is_due, (std::uint64_t seed)) {
    const auto slot_count = *rc::gen::element<std::uint32_t>(1, 63, 64, 65, 4096, 4097, 300'000);
    std::mt19937_64 random{seed};
    deadline_index<instant> index{slot_count};
    std::map<std::uint32_t, instant> model;
    for (instant now{1s}; now < instant{1s + 300us}; now += 10us) {
        for (int change = 0; change < 60; ++change) {
            const auto slot = static_cast<std::uint32_t>(random() % slot_count);
            if (random() % 8 == 0) {
                index.clear(slot);
                model.erase(slot);
            } else {
                index.set(slot, model[slot] = now + static_cast<int>(random() % 60) * 1us);
            }
        }
        std::array<deadline_index<instant>::entry, 7> buffer{};
        while (index.get_earliest() <= now) {
            for (const auto [slot, deadline] : index.pop_due(now, buffer)) {
                RC_ASSERT(deadline <= now && model.at(slot) == deadline);
                model.erase(slot);
            }
        }
        for (const auto& [slot, deadline] : model) RC_ASSERT(deadline >= index.get_earliest());
    }
}

TEST(deadline_index, starves_no_slot_when_all_are_always_due) {
    constexpr std::uint32_t slot_count = 10'000;
    deadline_index<instant> index{slot_count};
    for (std::uint32_t slot = 0; slot < slot_count; ++slot) index.set(slot, instant{1s});
    std::set<std::uint32_t> returned_slots;
    std::array<deadline_index<instant>::entry, 50> buffer{};
    for (std::size_t call = 0; call < slot_count / buffer.size(); ++call) {
        for (const auto [slot, deadline] : index.pop_due(instant{2s}, buffer)) {
            returned_slots.insert(slot);
            index.set(slot, deadline);
        }
    }
    EXPECT_EQ(returned_slots.size(), slot_count);
}

}  // namespace
}  // namespace systole
