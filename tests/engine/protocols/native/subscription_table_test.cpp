#include "engine/protocols/native/subscription_table.hpp"

#include <gtest/gtest.h>

#include <map>
#include <vector>

#include <rapidcheck/gtest.h>

namespace systole {
namespace {

RC_GTEST_PROP(subscription_table, matches_a_map_model,
              (const std::vector<std::pair<std::uint8_t, std::uint8_t>>& toggles)) {
    subscription_table table{12, 4, 99};
    std::map<std::pair<identity_id, std::uint16_t>, subscription_index> model;
    for (const auto& [identity, port] : toggles) {
        const std::pair key{identity_id{identity % 4U}, static_cast<std::uint16_t>(port % 6)};
        const net::endpoint monitor{{}, key.second};
        const auto existing_index = table.find(monitor, {key.first});
        RC_ASSERT(existing_index.has_value() == model.contains(key));
        if (existing_index) {
            RC_ASSERT(*existing_index == model.extract(key).mapped());
            table.erase(*existing_index);
        } else if (const auto new_index = table.insert(monitor, {key.first})) {
            model[key] = *new_index;
        } else {
            RC_ASSERT(model.size() == 12U);
        }
        std::ptrdiff_t sibling_count = 0;
        table.for_each_subscription(key.first, [&](subscription_index index) {
            sibling_count += table[index].identity == key.first;
        });
        RC_ASSERT(sibling_count == std::ranges::count_if(model, [&](const auto& entry) {
                      return entry.first.first == key.first;
                  }));
    }
}

}  // namespace
}  // namespace systole
