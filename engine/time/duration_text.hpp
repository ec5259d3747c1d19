#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <string>
#include <string_view>

#include "time.hpp"

namespace systole {

struct duration_unit {
    std::string_view symbol;
    duration length;
};

inline constexpr std::array<duration_unit, 6> duration_units{
    {{"h", 1h}, {"min", 1min}, {"s", 1s}, {"ms", 1ms}, {"us", 1us}, {"ns", 1ns}}};

/// Parses text such as "10ms" or "1.5 s". Throws std::invalid_argument, whose message suggests a correction.
inline duration parse_duration(std::string_view text) {
    constexpr duration max_duration = 24h * 3650;
    const auto make_error = [&](const std::string& reason) {
        return std::invalid_argument{'"' + std::string{text} + "\" " + reason};
    };
    double count = 0;
    const char* const end = text.data() + text.size();
    const auto [number_end, error] = std::from_chars(text.begin(), end, count);
    if (error != std::errc{} || !(count >= 0)) throw make_error("is not a duration; write one like \"10ms\"");

    std::string_view symbol{number_end, end};
    while (symbol.starts_with(' ')) symbol.remove_prefix(1);
    if (symbol.empty())
        throw make_error("has no unit; write it like \"" + std::string{text.begin(), number_end} + "ms\"");
    if (symbol == "µs" || symbol == "μs") symbol = "us";
    for (const auto& unit : duration_units) {
        if (unit.symbol != symbol) continue;
        if (count * to_real(unit.length) > to_real(max_duration))
            throw make_error("is longer than ten years");
        return duration{std::llround(count * to_real(unit.length))};
    }
    throw make_error("has an unknown unit; use ns, us, ms, s, min or h");
}

/// Formats `span` to four significant digits in the largest unit that fits. parse_duration() reads it back.
inline std::string to_text(duration span) {
    for (const auto& unit : duration_units) {
        if (std::chrono::abs(span) < unit.length) continue;
        std::array<char, 32> digits{};
        char* const end = std::to_chars(digits.begin(), digits.end(), to_real(span) / to_real(unit.length),
                                        std::chars_format::general, 4)
                              .ptr;
        return std::string{digits.begin(), end}.append(unit.symbol);
    }
    return "0s";
}

}  // namespace systole
