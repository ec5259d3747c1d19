#include "tools/systole/top/terminal.hpp"

#define NCURSES_NOMACROS
#include <curses.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>

namespace systole::top {
namespace {

constexpr std::array<std::pair<text_style, short>, 3> colours{{{text_style::success, COLOR_GREEN},
                                                               {text_style::warning, COLOR_YELLOW},
                                                               {text_style::error, COLOR_RED}}};

attr_t get_attributes(text_style style, bool is_colour_enabled) {
    switch (style) {
        case text_style::plain: return A_NORMAL;
        case text_style::bold: return A_BOLD;
        case text_style::faint: return A_DIM;
        default: return is_colour_enabled ? COLOR_PAIR(static_cast<int>(style)) : A_NORMAL;
    }
}

int translate_key(int key_code) {
    switch (key_code) {
        case KEY_UP: return key::up;
        case KEY_DOWN: return key::down;
        case KEY_PPAGE: return key::page_up;
        case KEY_NPAGE: return key::page_down;
        case KEY_HOME: return key::home;
        case KEY_RESIZE: return key::resize;
        case KEY_ENTER:
        case '\n': return key::enter;
        case KEY_BACKSPACE:
        case '\b':
        case '\x7f': return key::backspace;
        case '\x1b': return key::escape;
        default: return key_code;
    }
}

}  // namespace

bool is_utf8_locale() {
    std::setlocale(LC_CTYPE, "");
    return std::string_view{nl_langinfo(CODESET)} == "UTF-8";
}

terminal::terminal() : screen_{newterm(nullptr, stdout, stdin)} {
    if (screen_ == nullptr)
        throw std::runtime_error{
            "cannot initialise the terminal: TERM is unset or unknown; set it, or use --frames"};
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(25);
    is_colour_enabled_ = can_use_colour() && has_colors() && start_color() == OK;
    if (!is_colour_enabled_) return;
    const short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
    for (const auto& [style, colour] : colours) init_pair(static_cast<short>(style), colour, background);
}

terminal::~terminal() {
    endwin();
    delscreen(screen_);
}

std::size_t terminal::get_width() const noexcept { return static_cast<std::size_t>(getmaxx(stdscr)); }
std::size_t terminal::get_height() const noexcept { return static_cast<std::size_t>(getmaxy(stdscr)); }

void terminal::draw_line(int row, const styled_line& line, bool is_selected) const {
    wmove(stdscr, row, 0);
    for (const auto& [text, style] : line) {
        const attr_t highlight = std::exchange(is_selected, false) ? A_REVERSE : A_NORMAL;
        wattrset(stdscr, static_cast<int>(get_attributes(style, is_colour_enabled_) | highlight));
        for (const char byte : text) {
            if (waddch(stdscr, static_cast<unsigned char>(byte)) == ERR || getcury(stdscr) != row) return;
        }
    }
}

void terminal::draw_frame(std::span<const styled_line> lines, std::optional<std::size_t> selected_row,
                          const styled_line& footer) const {
    werase(stdscr);
    for (std::size_t row = 0; row < lines.size() && row + 1 < get_height(); ++row)
        draw_line(static_cast<int>(row), lines[row], row == selected_row);
    draw_line(getmaxy(stdscr) - 1, footer, false);
    wrefresh(stdscr);
}

std::optional<int> terminal::wait_for_key(instant deadline) const {
    for (;;) {
        if (const int key_code = wgetch(stdscr); key_code != ERR) return translate_key(key_code);
        const instant now = monotonic_now();
        // wgetch returns ERR both for no input and after a hangup; ppoll distinguishes them.
        pollfd input{STDIN_FILENO, POLLIN};
        const timespec timeout = to_timespec(std::max(deadline - now, 0ns));
        if (ppoll(&input, 1, &timeout, nullptr) == 0) return std::nullopt;
        if ((input.revents & ~POLLIN) != 0) return key::hangup;
    }
}

}  // namespace systole::top
