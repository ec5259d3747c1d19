#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace systole::text {

/// Splits UTF-8 text into lines that end in LF, CRLF or CR, and skips a leading byte order mark.
/// Not thread-safe.
class line_reader {
public:
    /// Exclusive limit on the length of a line from a stream, and on `get_lookahead`.
    static constexpr std::size_t max_line_length = 65'536;

    /// Reads `stream`, which may be a pipe, in constant memory. The stream must outlive the reader.
    explicit line_reader(std::FILE* stream) : stream_{stream}, buffer_(buffer_capacity + 1) {}

    /// Reads `text` without copying it, so lines may have any length. The string must outlive the reader.
    explicit line_reader(const std::string& text) : unread_text_{text}, is_end_of_file_{true} {
        skip_byte_order_mark();
    }
    explicit line_reader(std::string&&) = delete;

    line_reader(const line_reader&) = delete;
    line_reader& operator=(const line_reader&) = delete;

    /// Returns the next line without its terminator, valid until the next call, or nullopt at the end.
    /// Throws std::invalid_argument for a read error, a NUL byte or a line over the limit.
    [[gnu::always_inline]] std::optional<std::string_view> read_line() {
        if (unread_text_.size() <= max_line_length && !is_end_of_file_) refill_buffer();
        if (unread_text_.empty()) return std::nullopt;
        ++line_number_;
        // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `unread_text_` is NUL-terminated
        const std::string_view line = unread_text_.substr(0, std::strcspn(unread_text_.data(), "\r\n"));
        if (line.size() >= max_line_length && stream_ != nullptr)
            throw std::invalid_argument{"the line is over 64 KiB long"};
        unread_text_.remove_prefix(line.size());
        if (unread_text_.starts_with('\0'))
            throw std::invalid_argument{"this is not UTF-8 text; save the file as uncompressed UTF-8"};
        unread_text_.remove_prefix(
            unread_text_.starts_with("\r\n") ? 2 : std::min<std::size_t>(unread_text_.size(), 1));
        line_ = line;
        return line;
    }

    /// The line that `read_line` last returned.
    [[nodiscard]] std::string_view get_line() const noexcept { return line_; }

    /// The 1-based number of the line that `read_line` last returned or rejected; 0 before the first.
    [[nodiscard]] std::uint64_t get_line_number() const noexcept { return line_number_; }

    /// The current line and the text after it: `max_line_length` bytes, or fewer at the end of the input.
    [[nodiscard]] std::string_view get_lookahead() const noexcept {
        return std::string_view{line_.begin(), unread_text_.end()}.substr(0, max_line_length);
    }

private:
    static constexpr std::size_t buffer_capacity = 4 * max_line_length;

    void refill_buffer() {
        const std::size_t retained_size = unread_text_.size();
        std::ranges::copy(unread_text_, buffer_.begin());
        const std::size_t read_size =
            std::fread(buffer_.data() + retained_size, 1, buffer_capacity - retained_size, stream_);
        if (std::ferror(stream_) != 0) throw std::invalid_argument{std::strerror(errno)};
        is_end_of_file_ = retained_size + read_size < buffer_capacity;
        unread_text_ = {buffer_.data(), retained_size + read_size};
        buffer_[unread_text_.size()] = '\0';  // for strcspn
        if (line_number_ == 0) skip_byte_order_mark();
    }

    void skip_byte_order_mark() noexcept {
        if (unread_text_.starts_with("\xEF\xBB\xBF")) unread_text_.remove_prefix(3);
    }

    std::FILE* stream_ = nullptr;
    std::vector<char> buffer_;
    std::string_view line_;
    std::string_view unread_text_;
    std::uint64_t line_number_ = 0;
    bool is_end_of_file_ = false;
};

}  // namespace systole::text
