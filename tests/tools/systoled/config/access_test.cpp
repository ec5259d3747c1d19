#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using access_config = test::config_fixture;

TEST_F(access_config, access_and_capacity_are_checked) {
    const config settings = load_config(
        "capacity = 10\n[services]\nusers = [\"root\", \"@0\", \"1234\"]\nowners = { db = \"77\" "
        "}\n[discovery]\naccept = 4\n");
    EXPECT_THAT(settings.services.users.users, ElementsAre(0, 1234));
    EXPECT_TRUE(settings.services.users.is_allowed({1, 4321, {5, 0}}));
    EXPECT_FALSE(settings.services.users.is_allowed({1, 4321, {5}}));
    EXPECT_EQ(settings.services.owners.at("db"), 77);
    EXPECT_EQ(settings.get_spare_slot_count(), 10);
    EXPECT_THAT(get_error("[control]\nusers = [\"no such\"]"),
                HasSubstr("a.toml:4: there is no user \"no such\""));
    EXPECT_THAT(get_error("capacity = 3\n[discovery]\naccept = 4"), HasSubstr("a.toml:3: the capacity is 3"));
}

}  // namespace
}  // namespace systole
