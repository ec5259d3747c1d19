#include "tests/tools/systole/trace/trace_file.hpp"

namespace systole::trace {
namespace {

TEST(sequencer, counts_and_ignores_duplicate_and_reordered_heartbeats) {
    const std::string text = "seq,arrival_ms\n1,0\n1,1\n3,20\n2,21\n4,30\n";
    EXPECT_EQ(format_gaps(text), "first 20/2 10 ");
    EXPECT_EQ(read_summary(text).ignored_count, 2);
}

TEST(sequencer, reports_a_sequence_restart_instead_of_duplicates) {
    std::string text = "seq,arrival_ms\n";
    for (int row = 0; row < 400; ++row) text += fmt::format("{},{}\n", row % 200, row);
    EXPECT_THAT(get_read_error(text), HasSubstr("line 301: the sequence numbers restarted"));
}

TEST(sequencer, applies_the_mark_column_of_a_recording) {
    const std::string text =
        "peer,incarnation,seq,arrival_ms,blind_ms,mark\n"
        "a,7,1,0,0,start\nb,1,9,1,0,start\na,7,6,50,42,blind\na,7,9,80,0,missed\na,8,1,90,0,\na,8,2,100,0,\n";
    EXPECT_EQ(format_gaps(text, "a"), "first 8/5(blind) 30/3(missed) first 10 ");
    EXPECT_THAT(get_read_error(text),
                HasSubstr(R"(line 3: the trace holds several peers, such as "a" and "b")"));
    EXPECT_THAT(get_read_error(text, "c"), HasSubstr(R"(of peer "c"; it has heartbeats of "a")"));
}

TEST(sequencer, measures_delay_relative_to_the_minimum_with_clock_offset) {
    EXPECT_EQ(read_summary("send_ms,arrival_ms\n0,2\n10,16\n").mean_delay, 4ms);
    EXPECT_EQ(read_summary("send_ms,arrival_ms\n5000,2\n5010,16\n").mean_delay, 2ms);
}

}  // namespace
}  // namespace systole::trace
