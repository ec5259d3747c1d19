#include "tests/tools/systole/trace/trace_file.hpp"

namespace systole::trace {
namespace {

TEST(csv, parses_all_dialects_identically) {
    for (const std::string_view text : {
             "seq,arrival_ns\n1,5000000\n2,15000000\n4,35500000\n",
             "\xEF\xBB\xBFSeq,Arrival_NS\r\n1,5000000\r\n\r\n2,15000000\r\n4,35500000",
             "seq,arrival_ns\r1,5000000\r2,15000000\r4,35500000\r",
             "Link A, \"Monday\n\nseq;note;Arrival (ms);\n1;\"a;b\";5;\n;;;\n2;;15\n# a remark\n4.0;;35.5\n",
             "arrival_us\tseq\n 5000 \t1\n\"15000\"\t2\n3.550000000000e+04\t4\n",
             "seq,arrival_s\n1,1798911331.005\n2,1798911331.015\n4,1798911331.0355\n",
         }) {
        EXPECT_EQ(format_gaps(text), "first 10 20.5/2 ") << text;
    }
    EXPECT_EQ(format_gaps("arrival_ms\n-5\n5\n5\n"), "first 10 0 ");
}

TEST(csv, quoted_field_may_contain_line_breaks) {
    const std::string text = "note,\"arrival\n(ms)\"\n\"a\n# b\n\",5\n\"#c\",15\n";
    EXPECT_EQ(format_gaps(text), "first 10 ");
    EXPECT_THAT(get_read_error(text + "\"d\ne\",x\n"), HasSubstr("line 7: arrival_ms is \"x\""));
}

TEST(csv, error_reports_the_line_number_and_reason) {
    for (const auto& [text, expected_error] : std::initializer_list<std::pair<std::string, const char*>>{
             {"", "line 1: the trace is empty"},
             {"seq,arrival_ns\n", "line 1: the trace ends without a heartbeat"},
             {"1,2,3\n4,5,6\n", "line 1: no header names the column arrival_ns"},
             {std::string{"\xFF\xFEs\0e\0q\0", 8}, "line 1: this is not UTF-8"},
             {"arrival_ns,arrival_ms\n", "line 1: the header has both"},
             {"arrival_ns\r\n5\r\n\r\n4\r\n", "line 4: this heartbeat arrived before the previous one"},
             {"arrival_ns\n5\n\x1b[2Jx\n", R"(line 3: arrival_ns is "\x1b[2Jx")"},
             {"arrival_ns\nnan\n", "line 2: arrival_ns is \"nan\""},
             {"arrival_s\n99999999999\n",
              "line 2: arrival_s is \"99999999999\", which is not a plain number within"},
             {"arrival_ns\n-9000000000000000000\n9000000000000000000\n",
              "line 3: this heartbeat arrived over ten"},
             {"arrival_ns\n1.23457E+12\n", "line 2: arrival_ns is \"1.23457E+12\", which a spreadsheet"},
             {"seq,arrival_ns\n1,5\n2\n", "line 3: arrival_ns is \"\""},
             {"seq,arrival_ns\n#N/A,5\n", "line 2: seq is \"#N/A\""},
             {"seq,arrival_ns\n-1,5\n", "line 2: seq is \"-1\""},
             {"seq,arrival_ms\n1,5,25\n", "line 2: the row has 3 fields and the header 2"},
             {"seq,arrival_ns\n1,\"5\n", "line 2: a quote"},
             {"arrival_ns,mark\n1,odd\n", "line 2: mark is \"odd\""},
             {"arrival_ns,blind_ns\n1,-1\n", "line 2: blind_ns must be from 0"},
             {"arrival_ns\n" + std::string(1'000'000, '1'), "line 2: the line is over"},
         }) {
        EXPECT_THAT(get_read_error(text), HasSubstr(expected_error));
    }
}

TEST(csv, counts_lines_across_buffers) {
    std::string text = "arrival_ns\r\n";
    for (int row = 0; row < 200'000; ++row) text += fmt::format("{}\r\n", row);
    EXPECT_EQ(read_summary(text).heartbeat_count, 200'000);
    EXPECT_THAT(get_read_error(text + "x\r\n"), HasSubstr("line 200002:"));
}

}  // namespace
}  // namespace systole::trace
