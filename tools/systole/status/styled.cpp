#include "tools/systole/status/styled.hpp"

#include <fmt/chrono.h>
#include <fmt/color.h>
#include <unistd.h>

namespace systole {
namespace {

std::string_view get_environment_variable(const char* name) {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : "";
}

fmt::text_style to_terminal_style(text_style style) {
    switch (style) {
        case text_style::bold: return fmt::emphasis::bold;
        case text_style::faint: return fmt::emphasis::faint;
        case text_style::success: return fg(fmt::terminal_color::green);
        case text_style::warning: return fg(fmt::terminal_color::yellow);
        case text_style::error: return fg(fmt::terminal_color::red);
        default: return {};
    }
}

}  // namespace

std::string format_time_of_day(instant time) {
    const auto wall_time = std::chrono::system_clock::now() - (monotonic_now() - time);
    return fmt::format("{:%H:%M:%S}.{:06}", fmt::localtime(std::chrono::system_clock::to_time_t(wall_time)),
                       wall_time.time_since_epoch() % 1s / 1us);
}

bool can_use_colour() { return get_environment_variable("NO_COLOR").empty(); }

void print_line(const styled_line& line) {
    static const bool is_colour_enabled =
        isatty(STDOUT_FILENO) != 0 && can_use_colour() && get_environment_variable("TERM") != "dumb";
    std::string output_text;
    for (const auto& [text, style] : line)
        output_text += is_colour_enabled ? fmt::format(to_terminal_style(style), "{}", text) : text;
    fmt::print("{}\n", output_text);
}

}  // namespace systole
