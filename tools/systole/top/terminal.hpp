#pragma once

#include <optional>
#include <span>

#include "engine/time/time.hpp"
#include "tools/systole/status/styled.hpp"

struct screen;

namespace systole::top {

/// Codes of special keys and terminal events. They are negative; a character's code is its own value.
enum key : int { up = -100, down, page_up, page_down, home, enter, escape, backspace, resize, hangup };

/// Sets LC_CTYPE from the environment, and returns whether its encoding is UTF-8.
bool is_utf8_locale();

/// Owns the terminal in full-screen mode through ncurses; the destructor restores it. Main thread only.
class terminal {
public:
    /// Throws std::runtime_error if ncurses does not support the terminal type in TERM.
    terminal();
    terminal(const terminal&) = delete;
    terminal& operator=(const terminal&) = delete;
    ~terminal();

    [[nodiscard]] std::size_t get_width() const noexcept;
    [[nodiscard]] std::size_t get_height() const noexcept;

    /// Redraws the screen with `lines`, clipped to fit, and `footer` on the last row. The first span of
    /// `selected_row` is highlighted.
    void draw_frame(std::span<const styled_line> lines, std::optional<std::size_t> selected_row,
                    const styled_line& footer) const;

    /// Returns the next key code, or nullopt if none arrives by `deadline`.
    [[nodiscard]] std::optional<int> wait_for_key(instant deadline) const;

private:
    void draw_line(int row, const styled_line& line, bool is_selected) const;

    screen* screen_;
    bool is_colour_enabled_ = false;
};

}  // namespace systole::top
