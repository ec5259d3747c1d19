#include "tools/text/row_reader.hpp"

#include <cassert>
#include <utility>

namespace systole::text {
namespace {

/// Returns the prefix of `text` before the first of `characters` that is outside quotes, or all of `text`.
std::string_view take_until_unquoted(std::string_view text, std::string_view characters) noexcept {
    bool is_quoted = false;
    for (std::size_t index = 0; index < text.size(); ++index) {
        if (text[index] == '"') is_quoted = !is_quoted;
        if (!is_quoted && std::ranges::find(characters, text[index]) != characters.end())
            return text.substr(0, index);
    }
    return text;
}

std::size_t count_line_breaks(std::string_view text) noexcept {
    std::size_t count = 0;
    for (; !text.empty(); text.remove_prefix(1))
        count += text.front() == '\n' || (text.front() == '\r' && !text.starts_with("\r\n")) ? 1 : 0;
    return count;
}

}  // namespace

row_reader::row_reader(line_reader& lines, const dialect& text_dialect) noexcept
    : lines_{lines}, dialect_{text_dialect}, separator_{text_dialect.separator.value_or(',')} {
    assert(separator_ != '"' && separator_ != '\r' && separator_ != '\n');
    initialize_parser();
}

row_reader::~row_reader() { csv_free(&parser_); }

void row_reader::initialize_parser() noexcept {
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator_));
}

bool row_reader::split_quoted(std::string_view line) {
    const bool has_trailing_comments = dialect_.comments == comment_style::end_of_line;
    const bool may_have_comment = has_trailing_comments && line.find('#') != std::string_view::npos;
    if (decode_row(may_have_comment ? take_until_unquoted(line, "#") : line)) return true;

    // A quoted field may continue on the following lines.
    const std::string_view row_text =
        take_until_unquoted(lines_.get_lookahead(), has_trailing_comments ? "\r\n#" : "\r\n");
    if (row_text.size() == line_reader::max_line_length || !decode_row(row_text)) return false;
    continuation_line_count_ = count_line_breaks(row_text);
    return true;
}

void row_reader::split_invalid_quotes(std::string_view line) {
    if (dialect_.comments == comment_style::end_of_line) line = line.substr(0, line.find('#'));
    if (!dialect_.separator) select_separator(line);
    split_in_place(line,
                   [this](std::string_view text) { return take_until_unquoted(text, {&separator_, 1}); });
}

/// Fills `fields_` from `row_text`. Returns false, with `fields_` empty, unless the quotes are valid.
bool row_reader::decode_row(std::string_view row_text) {
    if (!dialect_.separator) select_separator(row_text);

    // Allocate first: `append_field` must not throw through libcsv. Only a very long row is worth counting.
    const std::size_t max_separator_count =
        row_text.size() < line_reader::max_line_length
            ? row_text.size()
            : static_cast<std::size_t>(std::ranges::count(row_text, separator_));
    fields_.reserve(max_separator_count + 1);
    if (field_buffer_.size() < row_text.size()) field_buffer_.resize(row_text.size());
    used_size_ = 0;
    if (csv_parse(&parser_, row_text.data(), row_text.size(), append_field, nullptr, this) ==
            row_text.size() &&
        csv_fini(&parser_, append_field, nullptr, this) == 0)
        return true;

    // libcsv keeps its state after an error.
    csv_free(&parser_);
    initialize_parser();
    fields_.clear();
    return false;
}

void row_reader::select_separator(std::string_view row_text) noexcept {
    if (const auto offset = take_until_unquoted(row_text, ",;|").size(); offset < row_text.size()) {
        separator_ = row_text[offset];
    } else {
        separator_ = take_until_unquoted(row_text, "\t").size() < row_text.size() ? '\t' : ' ';
    }
    csv_set_delim(&parser_, static_cast<unsigned char>(separator_));
}

void row_reader::append_field(void* field, std::size_t size, void* context) noexcept {
    auto& self = *static_cast<row_reader*>(context);
    assert(self.used_size_ + size <= self.field_buffer_.size() &&
           self.fields_.size() < self.fields_.capacity());
    char* const field_copy =
        self.field_buffer_.data() + std::exchange(self.used_size_, self.used_size_ + size);
    std::copy_n(static_cast<const char*>(field), size, field_copy);
    self.fields_.emplace_back(field_copy, size);
}

}  // namespace systole::text
