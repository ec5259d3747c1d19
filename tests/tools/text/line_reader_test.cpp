#include "tools/text/line_reader.hpp"

#include <gmock/gmock.h>

#include <memory>

#include "tests/support/expect_error.hpp"

namespace systole::text {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

auto open_memory_stream(std::string& contents) {
    return std::unique_ptr<std::FILE, int (*)(std::FILE*)>{::fmemopen(contents.data(), contents.size(), "r"),
                                                           std::fclose};
}

std::vector<std::string> read_all_lines(line_reader&& lines) {
    std::vector<std::string> result;
    while (const auto line = lines.read_line()) result.emplace_back(*line);
    return result;
}

TEST(line_reader, accepts_all_line_endings_and_a_byte_order_mark) {
    for (std::string contents : {"a\n\nb\n", "a\r\n\r\nb", "a\r\rb\r", "\ufeffa\n\r\nb"}) {
        EXPECT_THAT(read_all_lines(line_reader{contents}), ElementsAre("a", "", "b"));
        EXPECT_THAT(read_all_lines(line_reader{open_memory_stream(contents).get()}),
                    ElementsAre("a", "", "b"));
    }
}

TEST(line_reader, limits_the_line_length_only_for_a_stream) {
    std::string contents(line_reader::max_line_length - 1, 'x');
    EXPECT_EQ(read_all_lines(line_reader{open_memory_stream(contents).get()}).size(), 1);
    contents += 'x';
    EXPECT_THAT(
        test::get_error_message([&] { read_all_lines(line_reader{open_memory_stream(contents).get()}); }),
        HasSubstr("over 64 KiB"));
    EXPECT_EQ(read_all_lines(line_reader{contents}).size(), 1);
}

TEST(line_reader, rejects_a_nul_byte_at_its_line) {
    const std::string contents = "a\nb\0\n"s;
    line_reader lines{contents};
    lines.read_line();
    EXPECT_THAT(test::get_error_message([&] { lines.read_line(); }), HasSubstr("not UTF-8"));
    EXPECT_EQ(lines.get_line_number(), 2);
}

TEST(line_reader, lookahead_is_complete_across_buffer_refills) {
    std::string contents;
    for (int index = 0; index < 1000; ++index)
        contents += std::to_string(index) + std::string(997, 'x') + "\r\n";
    const auto stream = open_memory_stream(contents);
    line_reader lines{stream.get()};
    for (std::size_t offset = 0; const auto line = lines.read_line();) {
        ASSERT_TRUE(lines.get_lookahead() == contents.substr(offset, line_reader::max_line_length)) << offset;
        offset += line->size() + 2;
    }
    EXPECT_EQ(lines.get_line_number(), 1000);
}

}  // namespace
}  // namespace systole::text
