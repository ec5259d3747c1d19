#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/expect_error.hpp"
#include "tools/systole/trace/file.hpp"
#include "tools/systole/trace/trace.hpp"

namespace systole::trace {

using testing::HasSubstr;

/// A temporary file that contains `text`, and has a path for the lifetime of this object.
class trace_file {
public:
    explicit trace_file(std::string_view text) { write_and_flush(file_.get(), text, "a trace"); }

    [[nodiscard]] trace_source get_source(std::string peer = {}) const {
        return {fmt::format("/proc/self/fd/{}", ::fileno(file_.get())), std::move(peer)};
    }

private:
    file file_ = open_temporary_file();
};

/// Formats each gap in ms, or "first", followed by "/N" for a sequence delta other than 1 and by its mark.
inline std::string format_gaps(std::string_view text, const std::string& peer = {}) {
    std::string gaps;
    read_trace(trace_file{text}.get_source(peer), [&](std::span<const heartbeat> batch) {
        for (const heartbeat& entry : batch) {
            gaps += entry.kind == gap_kind::first ? "first" : fmt::format("{}", to_real(entry.gap) / 1e6);
            if (entry.sequence_delta != 1) gaps += fmt::format("/{}", entry.sequence_delta);
            if (entry.kind == gap_kind::unsampled) gaps += "(blind)";
            if (entry.kind == gap_kind::missed) gaps += "(missed)";
            gaps += ' ';
        }
    });
    return gaps;
}

inline trace_summary read_summary(std::string_view text) {
    return read_trace(trace_file{text}.get_source(), [](std::span<const heartbeat>) {});
}

inline std::string get_read_error(std::string_view text, const std::string& peer = {}) {
    return test::get_error_message([&] { format_gaps(text, peer); });
}

}  // namespace systole::trace
