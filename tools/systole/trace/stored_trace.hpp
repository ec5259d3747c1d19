#pragma once

#include "tools/systole/trace/file.hpp"
#include "tools/systole/trace/progress_reporter.hpp"
#include "tools/systole/trace/score.hpp"

namespace systole::trace {

/// A trace that can be replayed repeatedly, even if its source is a pipe. It is stored in a temporary file,
/// at 32 bytes for each heartbeat, so memory use is constant. I/O errors throw std::system_error. Not
/// thread-safe.
class stored_trace {
public:
    /// Reads all of `source`. Throws as `read_trace` does.
    explicit stored_trace(const trace_source& source);

    [[nodiscard]] const trace_summary& get_summary() const noexcept { return summary_; }

    /// Passes the heartbeats in [`begin_index`, `end_index`) to `sink`. `end_index` may exceed their count.
    void replay_heartbeats(const heartbeat_sink& sink, std::uint64_t begin_index = 0,
                           std::uint64_t end_index = UINT64_MAX);

    /// Scores the spec `detector` on the whole trace. Throws std::invalid_argument if it is invalid.
    [[nodiscard]] score compute_score(std::string_view detector, const scoring_settings& settings);

private:
    file heartbeat_file_ = open_temporary_file();
    trace_summary summary_;
    progress_reporter progress_;
    std::uint64_t pass_count_ = 0;
};

}  // namespace systole::trace
