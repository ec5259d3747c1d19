#pragma once

#include <csv.h>

#include <cassert>
#include <span>

#include "tools/text/line_reader.hpp"

namespace systole::text {

enum class comment_style : std::uint8_t {
    whole_line,   ///< a line that is "#" or starts with "# ". "#N/A" is data: a spreadsheet's error value
    end_of_line,  ///< from any # outside quotes to the end of the line
};

struct dialect {
    /// If unset, each row uses its first unquoted comma, semicolon or bar, else tab if it has one, else
    /// space.
    std::optional<char> separator;
    comment_style comments = comment_style::whole_line;
    /// Accept a line with a misplaced or unclosed quote. Its fields keep their quote characters, each of
    /// which starts or ends a section in which separators are data.
    bool should_accept_invalid_quotes = false;
};

using row = std::span<const std::string_view>;

/// Reads rows of delimited text (RFC 4180, in a `dialect`) from a `line_reader`.
///
/// libcsv decodes each row that has a quote. A row without one needs no decoding and is split in place,
/// since copying its fields would take half of the time of a trace replay. Spaces and tabs around a field are
/// removed, and so are empty fields at the end of a row.
///
/// A quoted field may contain separators, # and line breaks. A row of several lines must be shorter than
/// `line_reader::max_line_length`. It is parsed from the lookahead, and its continuation lines are consumed
/// only by the next `read_row`. So the `line_reader` reports the first line of the current row, for error
/// messages, and a caller can try several dialects on one line with `split_current_line`.
///
/// A row is valid until the next call on this reader or on the `line_reader`. Not thread-safe.
class row_reader {
public:
    /// `lines` must outlive the reader.
    row_reader(line_reader& lines, const dialect& text_dialect) noexcept;
    row_reader(const row_reader&) = delete;
    row_reader& operator=(const row_reader&) = delete;
    ~row_reader();

    /// Returns the next row that has a non-empty field, or nullopt at the end. Throws std::invalid_argument
    /// for invalid quotes, unless the dialect accepts them, and for the failures of `read_line`.
    inline std::optional<row> read_row();

    /// Returns the row that starts on the current line, even a whole-line comment, or nullopt if its quotes
    /// are rejected. Consumes no input. `lines` must have returned a line.
    std::optional<row> split_current_line();

    /// The separator of the current row.
    [[nodiscard]] char get_separator() const noexcept { return separator_; }

private:
    void initialize_parser() noexcept;
    inline bool split_line(std::string_view line);
    inline void split_in_place(std::string_view line, auto take_field);
    bool split_quoted(std::string_view line);
    void split_invalid_quotes(std::string_view line);
    bool decode_row(std::string_view row_text);
    void select_separator(std::string_view row_text) noexcept;
    static void append_field(void* field, std::size_t size, void* context) noexcept;

    line_reader& lines_;
    dialect dialect_;
    char separator_ = ',';
    csv_parser parser_{};
    std::string field_buffer_;  ///< storage of the decoded fields
    std::size_t used_size_ = 0;
    std::vector<std::string_view> fields_;
    std::size_t continuation_line_count_ = 0;  ///< lines of the current row after its first
};

// The per-row path is always inlined: calls would add about 10% to the time of reading a trace.

[[gnu::always_inline]] inline std::optional<row> row_reader::read_row() {
    for (;;) {
        const auto line = lines_.read_line();
        if (!line) return std::nullopt;
        if (continuation_line_count_ > 0) {
            --continuation_line_count_;
            continue;
        }
        if (line->starts_with("# ") || line == "#") continue;
        if (!split_line(*line))
            throw std::invalid_argument{"a quote is misplaced, or is not closed within 64 KiB"};
        if (!fields_.empty()) return fields_;
    }
}

inline std::optional<row> row_reader::split_current_line() {
    assert(lines_.get_line_number() > 0);
    continuation_line_count_ = 0;
    return split_line(lines_.get_line()) ? std::optional<row>{fields_} : std::nullopt;
}

/// Appends the fields of `line`, without surrounding blanks. `take_field(text)` returns the first field.
[[gnu::always_inline]] inline void row_reader::split_in_place(std::string_view line, auto take_field) {
    const auto is_blank = [](char character) { return character == ' ' || character == '\t'; };
    while (!line.empty()) {
        std::string_view field = take_field(line);
        line.remove_prefix(std::min(field.size() + 1, line.size()));
        while (!field.empty() && is_blank(field.front())) field.remove_prefix(1);
        while (!field.empty() && is_blank(field.back())) field.remove_suffix(1);
        fields_.emplace_back(field.data(), field.size());
    }
}

/// Fills `fields_` from the row that starts with `line`. Returns false if its quotes are rejected.
[[gnu::always_inline]] inline bool row_reader::split_line(std::string_view line) {
    fields_.clear();
    if (line.find('"') == std::string_view::npos) {
        if (dialect_.comments == comment_style::end_of_line) line = line.substr(0, line.find('#'));
        if (!dialect_.separator) select_separator(line);
        split_in_place(line, [separator = separator_](std::string_view text) {
            return text.substr(0, text.find(separator));
        });
    } else if (!split_quoted(line)) {
        if (!dialect_.should_accept_invalid_quotes) return false;
        split_invalid_quotes(line);
    }
    while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
    return true;
}

}  // namespace systole::text
