#include <fmt/format.h>

#include <cassert>
#include <charconv>
#include <cmath>

#include "engine/time/duration_text.hpp"
#include "tools/systole/trace/formats.hpp"

namespace systole::trace {
namespace {

/// Fast path, at a third of the cost of from_chars: 1 to 19 digits, which cannot overflow.
bool parse_digits(std::string_view text, std::uint64_t& value) noexcept {
    std::uint64_t sum = 0;
    for (const char character : text) {
        const unsigned digit = static_cast<unsigned char>(character) - unsigned{'0'};
        if (digit > 9) return false;
        sum = sum * 10 + digit;
    }
    value = sum;
    return !text.empty() && text.size() <= 19;
}

template <class Number>
bool parse_whole_text(std::string_view text, Number& value) {
    const auto [parse_end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc{} && parse_end == text.end();
}

/// No line starts a known format. Reported at line 1, however many lines were searched.
struct unknown_format_error : std::invalid_argument {
    using std::invalid_argument::invalid_argument;
};

/// Skips title lines until a CSV header or ping output starts, and reads that format into `out`.
void read_text(text::line_reader& lines, sequencer& out) {
    constexpr std::uint64_t max_header_line_number = 100;
    bool is_blank = true;
    while (const auto line = lines.read_line()) {
        if (read_ping(lines, out) || read_csv(lines, out)) return;
        is_blank = is_blank && line->empty();
        if (lines.get_line_number() == max_header_line_number) break;
    }
    if (is_blank) throw unknown_format_error{"the trace is empty"};
    throw unknown_format_error{
        "no header names the column arrival_ns; a trace is CSV that starts like \"seq,send_ns,arrival_ns\", "
        "the output of ping -D, or a packet capture"};
}

}  // namespace

std::string quote_text(std::string_view text) {
    constexpr std::size_t max_length = 128;
    return fmt::format("{:?}{}", text.substr(0, max_length), text.size() > max_length ? "..." : "");
}

duration parse_time(std::string_view text, duration unit, std::string_view field_name) {
    assert(unit > 0ns);
    std::int64_t nanoseconds = 0;
    if (std::uint64_t integer_value = 0; parse_digits(text, integer_value) &&
                                         !__builtin_mul_overflow(integer_value, unit.count(), &nanoseconds)) {
        return duration{nanoseconds};
    }
    long double count = 0;  // a double cannot hold a Unix time to the nanosecond
    if (!parse_whole_text(text, count) || !(std::abs(count * unit.count()) < 0x1p63L)) {
        throw std::invalid_argument{
            fmt::format("{} is {}, which is not a plain number within range", field_name, quote_text(text))};
    }
    if (text.find_first_of("eE") < 12) {
        throw std::invalid_argument{
            fmt::format("{} is {}, which a spreadsheet may have rounded; save it with all its digits",
                        field_name, quote_text(text))};
    }
    return duration{std::llround(count * unit.count())};
}

std::uint64_t parse_count(std::string_view text, std::string_view field_name) {
    std::uint64_t count = 0;
    if (parse_digits(text, count) || parse_whole_text(text, count)) return count;
    const auto decimal_point_offset = text.find('.');
    if (decimal_point_offset < text.size() && text.substr(decimal_point_offset) == ".0" &&
        parse_whole_text(text.substr(0, decimal_point_offset), count))
        return count;
    throw std::invalid_argument{
        fmt::format("{} is {}, which is not a non-negative integer", field_name, quote_text(text))};
}

trace_summary read_trace(const trace_source& source, const heartbeat_sink& sink) {
    const bool is_stdin = source.path == "-";
    file stream = is_stdin ? file{::fdopen(::dup(STDIN_FILENO), "r")} : open_file(source.path, "re");
    if (!stream) os::throw_system_error("cannot read standard input");
    const bool is_capture_file = is_capture(stream.get());
    sequencer arrival_sequencer{source.peer, sink};
    std::uint64_t packet_number = 0;
    std::optional<text::line_reader> lines;
    const auto add_location = [&](const std::exception& error, std::uint64_t position) {
        return std::runtime_error{fmt::format("{}, {} {}: {}", is_stdin ? "standard input" : source.path,
                                              is_capture_file ? "packet" : "line",
                                              std::max<std::uint64_t>(position, 1), error.what())};
    };
    try {
        if (is_capture_file) {
            read_capture(std::move(stream), packet_number, arrival_sequencer);
        } else {
            read_text(lines.emplace(stream.get()), arrival_sequencer);
        }
        return arrival_sequencer.finish();
    } catch (const unknown_format_error& error) {
        throw add_location(error, 1);
    } catch (const std::invalid_argument& error) {
        throw add_location(error, lines ? lines->get_line_number() : packet_number);
    }
}

duration resolve_interval(std::optional<duration> requested_interval, duration first_announced_interval) {
    if (!requested_interval && first_announced_interval == 0ns) {
        throw std::runtime_error{"the trace does not state its interval; specify it, as in --interval 100ms"};
    }
    const duration interval = requested_interval.value_or(first_announced_interval);
    if (interval < 1us || interval > 1h) {
        throw std::runtime_error{"the interval is " + to_text(interval) + "; it must be from 1us to 1h"};
    }
    return interval;
}

}  // namespace systole::trace
