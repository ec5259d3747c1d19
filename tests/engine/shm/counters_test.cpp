#include "engine/shm/counters.hpp"

#include <gtest/gtest.h>

#include <span>

namespace systole::shm {
namespace {

TEST(counter_definitions, have_distinct_fields_and_names) {
    for (std::size_t index = 0; const counter_definition& definition : counter_definitions) {
        SCOPED_TRACE(definition.json_key);
        for (const counter_definition& other : std::span{counter_definitions}.first(index++)) {
            EXPECT_TRUE(definition.field != other.field);
            EXPECT_NE(definition.json_key, other.json_key);
            EXPECT_NE(definition.metric_name, other.metric_name);
        }
    }
}

TEST(counter_definitions, name_the_unit_of_each_duration) {
    for (const counter_definition& definition : counter_definitions) {
        SCOPED_TRACE(definition.json_key);
        const bool is_duration = std::holds_alternative<counter_definition::duration_field>(definition.field);
        EXPECT_EQ(definition.json_key.ends_with("_ns"), is_duration);
        EXPECT_EQ(definition.metric_name.find("_seconds") != std::string_view::npos, is_duration);
    }
}

}  // namespace
}  // namespace systole::shm
