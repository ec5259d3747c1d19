#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include "engine/time/time.hpp"

namespace systole::trace {

/// Prints progress to standard error, starting after 1 s: every 200 ms on one overwritten line of a terminal,
/// otherwise a new line every 5 s. Not thread-safe.
class progress_reporter {
public:
    progress_reporter() = default;
    progress_reporter(const progress_reporter&) = delete;
    progress_reporter& operator=(const progress_reporter&) = delete;
    ~progress_reporter() {
        if (is_terminal_ && has_reported_) std::fputs("\r\033[K", stderr);
    }

    template <class... Values>
    void report_progress(fmt::format_string<Values...> format, Values&&... values) {
        const instant now = monotonic_now();
        if (now < next_report_time_) return;
        next_report_time_ = now + (is_terminal_ ? 200ms : 5s);
        has_reported_ = true;
        const std::string text = fmt::format(format, std::forward<Values>(values)...);
        std::fputs((is_terminal_ ? "\r\033[K" + text : text + '\n').c_str(), stderr);
    }

private:
    bool is_terminal_ = ::isatty(STDERR_FILENO) == 1;
    bool has_reported_ = false;
    instant next_report_time_ = monotonic_now() + 1s;
};

}  // namespace systole::trace
