#include <fmt/format.h>

#include <cassert>
#include <cctype>

#include "engine/time/duration_text.hpp"
#include "tools/systole/trace/formats.hpp"
#include "tools/text/row_reader.hpp"

namespace systole::trace {
namespace {

using text::row;

/// Converts `name` to lower case with single underscores: "Arrival (ms)" becomes arrival_ms.
std::string normalize_name(std::string_view name) {
    std::string normalized_name;
    for (const unsigned char character : name) {
        if (std::isalnum(character) != 0) {
            normalized_name += static_cast<char>(std::tolower(character));
        } else if (!normalized_name.empty() && !normalized_name.ends_with('_')) {
            normalized_name += '_';
        }
    }
    if (normalized_name.ends_with('_')) normalized_name.pop_back();
    return normalized_name;
}

/// The index of a known column in the header, and its time unit. Converts to false if the column is absent.
class column {
public:
    static column from_name(row header, std::string_view name) {
        column result;
        result.find_in_header(header, std::string{name}, 0ns);
        return result;
    }

    /// Finds the column named `prefix` plus a unit suffix, such as arrival_ms.
    static column from_time_prefix(row header, std::string_view prefix) {
        column result;
        for (const auto& unit : duration_units) {
            result.find_in_header(header, fmt::format("{}_{}", prefix, unit.symbol), unit.length);
        }
        return result;
    }

    explicit operator bool() const noexcept { return !name_.empty(); }

    [[nodiscard]] std::string_view get_text(row fields) const noexcept {
        return index_ < fields.size() ? fields[index_] : std::string_view{};
    }
    [[nodiscard]] std::uint64_t get_count(row fields) const { return parse_count(get_text(fields), name_); }
    [[nodiscard]] duration get_time(row fields) const { return parse_time(get_text(fields), unit_, name_); }

    /// Parses a duration from 0 to `max_duration`. An empty field or an absent column gives zero.
    [[nodiscard]] duration get_duration(row fields, duration max_duration) const {
        if (get_text(fields).empty()) return 0ns;
        const duration value = get_time(fields);
        if (value >= 0ns && value <= max_duration) return value;
        throw std::invalid_argument{fmt::format("{} must be from 0 to {}", name_, to_text(max_duration))};
    }

private:
    void find_in_header(row header, const std::string& name, duration unit) {
        for (std::size_t index = 0; index < header.size(); ++index) {
            if (normalize_name(header[index]) != name) continue;
            if (*this)
                throw std::invalid_argument{
                    fmt::format("the header has both {} and {}; keep one", name_, name)};
            name_ = name;
            index_ = index;
            unit_ = unit;
        }
    }

    std::string name_;
    std::size_t index_ = SIZE_MAX;
    duration unit_{};
};

gap_kind parse_mark(std::string_view text) {
    if (text.empty()) return gap_kind::normal;
    const std::string mark = normalize_name(text);
    if (mark == "start") return gap_kind::first;
    if (mark == "blind" || mark == "offbeat") return gap_kind::unsampled;
    if (mark == "missed") return gap_kind::missed;
    throw std::invalid_argument{"mark is " + quote_text(text) +
                                "; use start, blind, offbeat, missed or nothing"};
}

void read_rows(row header, text::row_reader& rows, sequencer& out) {
    const auto arrival_column = column::from_time_prefix(header, "arrival");
    const auto send_column = column::from_time_prefix(header, "send");
    const auto interval_column = column::from_time_prefix(header, "interval");
    const auto blind_column = column::from_time_prefix(header, "blind");
    const auto sequence_column = column::from_name(header, "seq");
    const auto incarnation_column = column::from_name(header, "incarnation");
    const auto mark_column = column::from_name(header, "mark");
    const auto peer_column = column::from_name(header, "peer");
    assert(arrival_column);
    const std::size_t column_count = header.size();

    while (const auto next_row = rows.read_row()) {
        const row fields = *next_row;
        if (fields.size() > column_count) {
            throw std::invalid_argument{
                fmt::format("the row has {} fields and the header {}", fields.size(), column_count)};
        }
        arrival record{.arrival_time = arrival_column.get_time(fields),
                       .announced_interval = interval_column.get_duration(fields, 1h),
                       .blind_duration = blind_column.get_duration(fields, 24h * 365),
                       .mark = parse_mark(mark_column.get_text(fields)),
                       .peer = peer_column.get_text(fields)};
        if (!mark_column && record.blind_duration > 0ns) record.mark = gap_kind::unsampled;
        if (!send_column.get_text(fields).empty()) record.send_time = send_column.get_time(fields);
        if (sequence_column) record.sequence = sequence_column.get_count(fields);
        if (incarnation_column) record.incarnation = incarnation_column.get_count(fields);
        out.add(record);
    }
}

}  // namespace

bool read_csv(text::line_reader& lines, sequencer& out) {
    // Select the separator that gives the most columns: a single-column header parses with any separator.
    char best_separator = 0;
    std::size_t max_column_count = 0;
    for (const char separator : {',', ';', '\t', '|'}) {
        text::row_reader rows{lines, {.separator = separator}};
        const auto header = rows.split_current_line();
        if (!header || header->size() <= max_column_count || !column::from_time_prefix(*header, "arrival"))
            continue;
        best_separator = separator;
        max_column_count = header->size();
    }
    if (best_separator == 0) return false;
    text::row_reader rows{lines, {.separator = best_separator}};
    read_rows(*rows.split_current_line(), rows, out);
    return true;
}

}  // namespace systole::trace
