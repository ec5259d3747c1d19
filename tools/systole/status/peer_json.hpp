#pragma once

#include <fmt/compile.h>

#include <cassert>

#include "tools/systole/json_line.hpp"
#include "tools/systole/status/bfd_sessions.hpp"
#include "tools/systole/status/listing.hpp"

namespace systole {

inline json to_json(const client::state_counts& counts_by_state) {
    json counts = json::object();
    for (std::size_t state = 0; state < peer_state_names.size(); ++state)
        counts[std::string{peer_state_names[state]}] = counts_by_state.counts[state];
    return counts;
}

/// Streams a JSON object with a `peers` array to standard output; a document tree of a million peers would
/// need a gigabyte. Names need no escaping, since read_row validates them.
class peer_json_writer {
public:
    /// Prints `header_fields`, a non-empty object, and opens the array. `node` must outlive the writer.
    peer_json_writer(const client::attachment& node, const json& header_fields)
        : node_{&node}, bfd_sessions_{node.get_segment()} {
        assert(header_fields.is_object() && !header_fields.empty());
        std::string text = to_json_text(header_fields);
        text.pop_back();
        fmt::print(R"({},"peers":[)", text);
    }

    /// Prints `peer`, with the members of `extra_fields` appended to its object.
    void add(const peer_row& peer, const json& extra_fields = {}) {
        const client::reading& reading = peer.reading;
        buffer_.clear();
        const auto out = fmt::appender{buffer_};
        fmt::format_to(
            out,
            FMT_COMPILE(
                R"({}{{"name":"{}","address":"{}","state":"{}","reason":"{}","level":{:.4f},"silence_ns":{},"timeout_ns":{},"since_ns":{},"heartbeats":{})"),
            std::exchange(separator_, ","), peer.get_name(), to_text(peer.label.address),
            get_name(reading.state), get_name(reading.reason), get_finite_level(reading),
            reading.silence.count(), shm::to_duration(reading.suspect_after).count(),
            to_nanoseconds(peer.state_change_time), reading.heartbeat_count);
        if (const shm::view_table* const views = node_->get_view_table()) {
            const auto [suspecting_count, is_failed] =
                client::get_latest_verdict(views->find(peer.get_name()));
            fmt::format_to(out, R"(,"group":{{"suspected":{},"monitors":{},"failed":{}}})",
                           suspecting_count > 0, suspecting_count, is_failed);
        }
        if (const auto session = bfd_sessions_.find(peer.slot))
            fmt::format_to(out, R"(,"bfd":{})", to_json_text(*session));
        for (const auto& [key, value] : extra_fields.items())
            fmt::format_to(out, R"(,"{}":{})", key, to_json_text(value));
        buffer_.push_back('}');
        std::fwrite(buffer_.data(), 1, buffer_.size(), stdout);
    }

    /// Closes the array, prints `totals` and closes the object.
    static void finish(const peer_totals& totals) {
        fmt::print(R"(],"matched":{},"states":{}}})"
                   "\n",
                   totals.match_count, to_json_text(to_json(totals.state_counts)));
    }

private:
    const client::attachment* node_;
    bfd_status_reader bfd_sessions_;
    std::string_view separator_;
    fmt::memory_buffer buffer_;
};

}  // namespace systole
