#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/shm/verdict.hpp"
#include "engine/time/time.hpp"

// Text with semantic styles, which a terminal shows as colour. No information is conveyed by colour alone.
namespace systole {

enum class text_style : std::uint8_t { plain, bold, faint, success, warning, error };

constexpr text_style get_state_style(peer_state state) noexcept {
    if (is_failed(state)) return text_style::error;
    switch (state) {
        case peer_state::alive: return text_style::success;
        case peer_state::late: return text_style::warning;
        default: return text_style::faint;
    }
}

struct styled_text {
    std::string text;
    text_style style = text_style::plain;
};

using styled_line = std::vector<styled_text>;

/// Replaces each byte that is not printable ASCII with '?'. Use it for unvalidated text from a segment.
inline std::string sanitize_text(std::string_view text) {
    std::string sanitized_text{text};
    std::ranges::replace_if(
        sanitized_text, [](unsigned char character) { return character < ' ' || character > '~'; }, '?');
    return sanitized_text;
}

inline std::string format_level(double level) {
    return level < 100'000 ? fmt::format("{:.1f}", level) : fmt::format("{:.0e}", level);
}

/// Formats the monotonic `time` as the local time of day, HH:MM:SS.ffffff.
std::string format_time_of_day(instant time);

/// False if the environment variable NO_COLOR is set and not empty.
bool can_use_colour();

/// Prints `line` to standard output, in colour if that is a terminal and can_use_colour() is true.
void print_line(const styled_line& line);

}  // namespace systole
