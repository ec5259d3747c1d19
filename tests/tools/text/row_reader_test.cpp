#include "tools/text/row_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <rapidcheck/gtest.h>

namespace systole::text {
namespace {

constexpr dialect strict_dialect{.separator = ','};
constexpr dialect lenient_dialect{.comments = comment_style::end_of_line,
                                  .should_accept_invalid_quotes = true};

/// Formats each row as "LINE:FIELD/FIELD ", and an error as "LINE:MESSAGE".
std::string format_rows(const std::string& contents, const dialect& text_dialect) {
    line_reader lines{contents};
    row_reader rows{lines, text_dialect};
    std::string result;
    try {
        while (const auto fields = rows.read_row())
            result += fmt::format("{}:{} ", lines.get_line_number(), fmt::join(*fields, "/"));
    } catch (const std::invalid_argument& error) {
        result += fmt::format("{}:{}", lines.get_line_number(), error.what());
    }
    return result;
}

TEST(row_reader, trims_fields_and_skips_empty_rows) {
    EXPECT_EQ(format_rows(" a ,,\tb,,\n\n,,\n\"\",\n \"c\" ,,d,\n", strict_dialect), "1:a//b 5:c//d ");
}

TEST(row_reader, quoted_field_may_contain_any_character) {
    for (const dialect& text_dialect : {strict_dialect, lenient_dialect}) {
        EXPECT_EQ(format_rows("\"a,b\",\"#7\",\"19\"\"\"\n", text_dialect), "1:a,b/#7/19\" ");
        EXPECT_EQ(format_rows("a,\"b\r\n\n# c\rd\",e\nf\n", text_dialect), "1:a/b\r\n\n# c\rd/e 5:f ");
    }
}

TEST(row_reader, applies_the_comment_style) {
    const std::string contents = "# \"a\n#\n#N/A,b\nc,d # e\n";
    EXPECT_EQ(format_rows(contents, strict_dialect), "3:#N/A/b 4:c/d # e ");
    EXPECT_EQ(format_rows(contents, lenient_dialect), "4:c/d ");
    EXPECT_EQ(format_rows("a,b # \"c\nd,\"e\nf\" # g\"\nh", lenient_dialect), "1:a/b 2:d/e\nf 4:h ");
}

TEST(row_reader, selects_the_separator_of_each_row_outside_quotes) {
    EXPECT_EQ(format_rows("a;b,c\nd|e\tf\ng h\ti\nj k\n\"l,m\"\tn\n\"o\tp\" q\n", lenient_dialect),
              "1:a/b,c 2:d/e\tf 3:g h/i 4:j/k 5:l,m/n 6:o\tp/q ");
}

TEST(row_reader, reports_invalid_quotes_at_the_first_line_of_the_row) {
    for (const char* const contents : {"a\n\"b\nc\n", "a\nb\"c\n", "a\n\"b\"c\n", "a\n\"b\n\"c\"\n"})
        EXPECT_THAT(format_rows(contents, strict_dialect), testing::StartsWith("1:a 2:a quote is misplaced"));
}

TEST(row_reader, accepted_invalid_quotes_affect_only_their_line) {
    EXPECT_EQ(format_rows("a,\"b,c # d\n\"e\",f\ng \"h,i\" j,k\n", lenient_dialect),
              "1:a/\"b,c 2:e/f 3:g \"h,i\" j/k ");
}

TEST(row_reader, limits_the_length_of_a_multiline_row) {
    const auto make_row = [](std::size_t length) { return '"' + std::string(length - 2, '\n') + "\"\n"; };
    EXPECT_THAT(format_rows(make_row(line_reader::max_line_length - 1) + "a", strict_dialect),
                testing::EndsWith(" 65535:a "));
    EXPECT_THAT(format_rows(make_row(line_reader::max_line_length), strict_dialect),
                testing::StartsWith("1:a quote"));
}

TEST(row_reader, split_current_line_consumes_no_input) {
    const std::string contents = "a;\"b\nc\"\nd\n";
    line_reader lines{contents};
    lines.read_line();
    EXPECT_FALSE(row_reader(lines, strict_dialect).split_current_line());
    row_reader rows{lines, {.separator = ';'}};
    EXPECT_EQ(rows.split_current_line()->back(), "b\nc");
    EXPECT_EQ(rows.read_row()->front(), "d");
}

RC_GTEST_PROP(row_reader, decodes_any_quoted_field, ()) {
    const auto field = *rc::gen::container<std::string>(rc::gen::elementOf(std::string{"a \t,;#\"\r\n"}));
    std::string quoted_field(2 * field.size() + 2, '\0');
    quoted_field.resize(csv_write(quoted_field.data(), quoted_field.size(), field.data(), field.size()));
    for (const dialect& text_dialect : {strict_dialect, lenient_dialect})
        RC_ASSERT(format_rows(quoted_field + ",z\n", text_dialect) == "1:" + field + "/z ");
}

}  // namespace
}  // namespace systole::text
