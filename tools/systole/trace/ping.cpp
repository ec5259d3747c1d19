#include "tools/systole/trace/formats.hpp"

namespace systole::trace {
namespace {

/// Returns the text between `key` and the next space; empty if `line` has no `key`.
std::string_view find_value(std::string_view line, std::string_view key) {
    const auto start = line.find(key);
    if (start == std::string_view::npos) return {};
    line.remove_prefix(start + key.size());
    return line.substr(0, line.find(' '));
}

bool is_ping_header(std::string_view line) {
    return line.starts_with("PING ") && line.find('(') != std::string_view::npos;
}

/// Requires ttl, since lines such as "no answer yet" and "Destination Host Unreachable" have icmp_seq too.
bool is_reply(std::string_view line) {
    return !find_value(line, " icmp_seq=").empty() && !find_value(line, " ttl=").empty();
}

}  // namespace

bool read_ping(text::line_reader& lines, sequencer& out) {
    std::string_view line = lines.get_line();
    if (!is_ping_header(line) && !is_reply(line)) return false;
    std::uint64_t run_index = 0;
    for (std::optional next_line = line; next_line; next_line = lines.read_line()) {
        line = *next_line;
        if (is_ping_header(line)) ++run_index;
        if (!is_reply(line)) continue;
        if (!line.starts_with('['))
            throw std::invalid_argument{"the reply has no timestamp; run ping with -D"};
        arrival reply{.arrival_time = parse_time(line.substr(1, line.find(']') - 1), 1s, "the timestamp"),
                      .sequence = parse_count(find_value(line, " icmp_seq="), "icmp_seq"),
                      .sequence_modulus = 1 << 16,
                      .incarnation = run_index};
        // The reply is the heartbeat. Estimate its one-way delay as half of the round-trip time.
        if (const auto round_trip_text = find_value(line, " time="); !round_trip_text.empty()) {
            const duration one_way_delay = parse_time(round_trip_text, 1ms, "time") / 2;
            if (one_way_delay >= 0ns && one_way_delay < reply.arrival_time)
                reply.send_time = reply.arrival_time - one_way_delay;
        }
        out.add(reply);
    }
    return true;
}

}  // namespace systole::trace
