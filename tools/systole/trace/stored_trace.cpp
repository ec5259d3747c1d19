#include "tools/systole/trace/stored_trace.hpp"

#include <cassert>

namespace systole::trace {

// Heartbeats are stored as raw bytes, and the manual states their size.
static_assert(std::is_trivially_copyable_v<heartbeat> && sizeof(heartbeat) == 32);

stored_trace::stored_trace(const trace_source& source)
    : summary_{read_trace(source, [this](std::span<const heartbeat> batch) {
          write_and_flush(heartbeat_file_.get(),
                          {reinterpret_cast<const char*>(batch.data()), batch.size_bytes()},
                          "a temporary file");
      })} {}

void stored_trace::replay_heartbeats(const heartbeat_sink& sink, std::uint64_t begin_index,
                                     std::uint64_t end_index) {
    assert(begin_index <= end_index);
    if (begin_index == 0) ++pass_count_;
    end_index = std::min(end_index, summary_.heartbeat_count);
    std::vector<heartbeat> buffer(2048);
    while (begin_index < end_index) {
        const auto batch = std::span{buffer}.first(std::min(buffer.size(), end_index - begin_index));
        if (::pread(::fileno(heartbeat_file_.get()), batch.data(), batch.size_bytes(),
                    static_cast<off_t>(begin_index * sizeof(heartbeat))) !=
            static_cast<ssize_t>(batch.size_bytes())) {
            os::throw_system_error("cannot read a temporary file");
        }
        sink(batch);
        begin_index += batch.size();
        progress_.report_progress("pass {} over the trace: {}%", pass_count_,
                                  100 * begin_index / summary_.heartbeat_count);
    }
}

score stored_trace::compute_score(std::string_view detector, const scoring_settings& settings) {
    scorer detector_scorer{detector, settings};
    replay_heartbeats([&](std::span<const heartbeat> batch) { detector_scorer.process_batch(batch); });
    return detector_scorer.take_score();
}

}  // namespace systole::trace
