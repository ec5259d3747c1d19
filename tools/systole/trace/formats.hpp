#pragma once

// Interface of the format readers. They throw std::invalid_argument; read_trace adds the line or packet
// number.

#include <utility>

#include "tools/systole/trace/file.hpp"
#include "tools/systole/trace/progress_reporter.hpp"
#include "tools/systole/trace/trace.hpp"
#include "tools/text/line_reader.hpp"

namespace systole::trace {

/// One received heartbeat as the file records it, before sequence checks.
struct arrival {
    duration arrival_time{};
    std::optional<duration> send_time;
    std::optional<std::uint64_t> sequence;
    std::uint64_t sequence_modulus = 0;  ///< power of two at which `sequence` wraps; 0 if it does not
    std::uint64_t incarnation = 0;
    duration announced_interval{};
    duration blind_duration{};  ///< the monitor's blind time since the peer's previous heartbeat
    gap_kind mark = gap_kind::normal;
    std::string_view peer;
};

/// Converts the arrivals of any trace format to the heartbeats of one peer, by the engine's rules.
///
/// It selects the requested peer or, if none is requested, requires the trace to have only one. An arrival
/// whose sequence number does not advance is a duplicate or was reordered: it is counted and ignored. A new
/// incarnation, or the mark `first`, restarts the stream, so no gap precedes that heartbeat. Any other gap is
/// the time since the last accepted arrival minus the monitor's blind time.
///
/// Heartbeats reach the sink in non-empty batches, so memory use is constant. The totals of `trace_summary`
/// accumulate in the same pass.
///
/// Not thread-safe.
class sequencer {
public:
    /// An empty `peer` accepts any single peer. `sink` must outlive the sequencer.
    sequencer(std::string peer, const heartbeat_sink& sink) : requested_peer_{std::move(peer)}, sink_{sink} {}

    /// Throws std::invalid_argument if `record` is out of order, is from a second peer, or continues a
    /// sequence that restarted without a new incarnation.
    void add(const arrival& record);

    /// Records why input was skipped, for the error of `finish`. `reason` must outlive the sequencer.
    void set_skip_reason(std::string_view reason) noexcept { skip_reason_ = reason; }

    /// Flushes the last batch. Throws std::invalid_argument if no heartbeat was accepted.
    trace_summary finish();

private:
    bool is_selected_peer(std::string_view peer);
    void ignore_stale_sequence(std::uint64_t sequence);
    void flush();

    std::string requested_peer_;
    std::string selected_peer_;
    std::string other_peer_;
    std::string_view skip_reason_;
    const heartbeat_sink& sink_;
    std::vector<heartbeat> batch_;
    trace_summary summary_;
    progress_reporter progress_;

    duration first_arrival_time_{};
    duration last_arrival_time_{};  ///< includes ignored arrivals
    duration last_accepted_time_{};
    std::uint64_t last_accepted_sequence_ = 0;
    std::uint64_t incarnation_ = 0;
    std::uint64_t last_ignored_sequence_ = 0;
    int ascending_ignored_count_ = 0;

    __int128_t delay_sum_ = 0;
    __int128_t min_delay_ = 0;
    std::uint64_t delay_count_ = 0;
};

/// Quotes untrusted `text` for a message: escaped for a terminal, and truncated to 128 bytes.
std::string quote_text(std::string_view text);

/// Parses a decimal count of `unit`, exact to the nanosecond. Errors name `field_name`.
duration parse_time(std::string_view text, duration unit, std::string_view field_name);

/// Parses a non-negative integer, optionally followed by ".0". Errors name `field_name`.
std::uint64_t parse_count(std::string_view text, std::string_view field_name);

/// Each reads the rest of `lines` into `out` if the current line starts its format. Otherwise it returns
/// false and consumes nothing.
bool read_csv(text::line_reader& lines, sequencer& out);
bool read_ping(text::line_reader& lines, sequencer& out);

/// Whether `stream` starts with a pcap or pcapng magic number. Consumes no input.
bool is_capture(std::FILE* stream);

/// Reads native and BFD heartbeats into `out`. Increments `packet_number` for each packet, for error
/// messages.
void read_capture(file stream, std::uint64_t& packet_number, sequencer& out);

}  // namespace systole::trace
