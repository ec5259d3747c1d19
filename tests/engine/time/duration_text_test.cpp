#include "engine/time/duration_text.hpp"

#include "tests/support/expect_error.hpp"

namespace systole {
namespace {

using testing::HasSubstr;

TEST(duration_text, reads_every_unit) {
    EXPECT_EQ(parse_duration("150500us"), 150'500us);
    EXPECT_EQ(parse_duration("50µs"), 50us);
    EXPECT_EQ(parse_duration("1.5 s"), 1500ms);
    EXPECT_EQ(parse_duration("0ms"), 0ns);
    EXPECT_EQ(parse_duration("7ns"), 7ns);
    EXPECT_EQ(parse_duration("2min"), 120s);
    EXPECT_EQ(parse_duration("1h"), 3600s);
}

TEST(duration_text, errors_suggest_a_fix) {
    const auto get_parse_error = [](const char* text) {
        return test::get_error_message([&] { parse_duration(text); });
    };
    EXPECT_THAT(get_parse_error("10"), HasSubstr("write it like \"10ms\""));
    EXPECT_THAT(get_parse_error("10m"), HasSubstr("unknown unit"));
    EXPECT_THAT(get_parse_error("1e30s"), HasSubstr("ten years"));
    for (const char* text : {"", "ms", "-1s", "nans"})
        EXPECT_THAT(get_parse_error(text), HasSubstr("not a duration"));
}

TEST(duration_text, formatting_round_trips) {
    EXPECT_EQ(to_text(35'123'456ns), "35.12ms");
    for (const duration span : {0ns, 1ns, 999ns, 1500ns, duration{10ms}, duration{90s}, duration{3h}}) {
        EXPECT_EQ(parse_duration(to_text(span)), span);
    }
}

}  // namespace
}  // namespace systole
