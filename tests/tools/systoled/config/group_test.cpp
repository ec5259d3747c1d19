#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole {
namespace {

using testing::AllOf;
using testing::HasSubstr;

using group_config = test::config_fixture;

TEST_F(group_config, a_group_is_sorted_and_checked) {
    const auto make_group_table = [](const std::string& members) {
        return "[group]\nstate_dir = \"s\"\nmembers = " + members;
    };
    const auto settings =
        load_config(make_group_table(R"({ c = "[::1]:9", a = "198.19.0.1", B = "198.19.0.2" })"))
            .group.value();
    EXPECT_THAT(settings.names, testing::ElementsAre("B", "a", "c"));
    EXPECT_EQ(to_text(settings.addresses[settings.self_index]), "198.19.0.1:7381");
    EXPECT_EQ(settings.state_dir, directory.get_path() / "s");

    for (const auto& [members, expected_message] : {
             std::pair{R"({ a = "198.19.0.1", b = "198.19.0.2" })", "3 to 9"},
             {R"({ b = "198.19.0.1", c = "198.19.0.2", d = "198.19.0.3" })", "not among the members"},
             {R"({ a = "198.19.0.1", b = "198.19.0.1" })", "unique, non-wildcard address"},
             {R"({ a = "0.0.0.0" })", "unique, non-wildcard address"},
             {R"({ "a b" = "198.19.0.1" })", "not a valid name"},
             {R"({ a = 7381 })", "wrong type"},
             {R"(["a", "b", "c"])", "must be a table"},
         }) {
        EXPECT_THAT(get_error(make_group_table(members)),
                    AllOf(HasSubstr("a.toml:5: "), HasSubstr(expected_message)));
    }
    EXPECT_THAT(get_error("[group]\nmembers = {}"), HasSubstr("no `state_dir`"));
}

}  // namespace
}  // namespace systole
