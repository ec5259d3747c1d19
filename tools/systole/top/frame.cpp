#include "tools/systole/top/frame.hpp"

#include <cassert>
#include <ranges>

#include "engine/time/duration_text.hpp"
#include "tools/systole/status/history.hpp"

namespace systole::top {
namespace {

using client::engine_state;

constexpr std::size_t bar_width = 10;
constexpr std::size_t max_history_seconds = 60;  // one column for each second

std::string format_rate(double rate) {
    if (rate >= 999'500) return fmt::format("{:.2f}M", rate / 1e6);
    return rate >= 9'999.5 ? fmt::format("{:.0f}k", rate / 1e3) : fmt::format("{:.0f}", rate);
}

void add_bar(styled_line& line, double fraction, text_style style, display_properties display) {
    const auto filled_count =
        fraction > 0 ? static_cast<std::size_t>(std::lround(std::min(fraction, 1.0) * bar_width)) : 0;
    styled_text filled_part{"", style};
    styled_text empty_part{"", text_style::faint};
    for (std::size_t cell = 0; cell < bar_width; ++cell) {
        cell < filled_count ? filled_part.text += display.has_unicode ? "■" : "#"
                            : empty_part.text += display.has_unicode ? "·" : ".";
    }
    line.insert(line.end(), {filled_part, empty_part});
}

/// Each state has a distinct glyph, so that the history is readable without colour.
std::string_view get_state_glyph(peer_state state, display_properties display) {
    switch (state) {
        case peer_state::alive: return display.has_unicode ? "▁" : "_";
        case peer_state::late: return display.has_unicode ? "▄" : "o";
        case peer_state::suspect: return display.has_unicode ? "▇" : "#";
        case peer_state::dead: return "x";
        case peer_state::left: return "-";
        default: return "?";
    }
}

std::string_view get_shard_alert(const shm::segment& segment, const shm::shard_block& shard, instant now) {
    if (client::get_engine_state(segment, shard, now) != engine_state::running) return "HALTED";
    if (shard.counters.is_link_down.get()) return "LINK DOWN";
    if (client::is_blind(shard, now)) return "BLIND";
    return shard.counters.has_dead_link.get() ? "ONE LINK DOWN" : "";
}

styled_line format_totals_line(const client::state_counts& peer_counts) {
    styled_line line{{fmt::format("{} peers", peer_counts.get_total()), text_style::bold}};
    for (const peer_state state : client::state_counts::display_order) {
        line.push_back({fmt::format("   {} {}", peer_counts[state], get_name(state)),
                        peer_counts[state] > 0 ? get_state_style(state) : text_style::faint});
    }
    return line;
}

styled_line format_group_line(client::attachment node) {
    try {
        const client::group_view view = read_view(node);
        const client::group_counts peer_counts = client::count_group_verdicts(*node.get_view_table());
        return {{fmt::format("group of {}: epoch {}, ", view.member_count, view.epoch)},
                view.is_stale ? styled_text{"STALE", text_style::error}
                              : styled_text{"current", text_style::success},
                {fmt::format(", leader {}, {} failed, {} suspected",
                             view.leader.view().empty() ? "(none)" : sanitize_text(view.leader.view()),
                             peer_counts.failed_count, peer_counts.suspected_count)}};
    } catch (const client::client_error& failure) {
        return {{failure.what(), text_style::warning}};
    }
}

constexpr auto rate_column_format = " {:>4} {:>7} {:>7} {:>7} {:>7} {:>7} {:>9}";

styled_line format_rates_line(std::string_view shard, std::string_view core, const shard_activity& rates,
                              std::string_view alert, display_properties display) {
    styled_line line{{fmt::format("{:5} {:>4} ", shard, core)}};
    if (alert.empty()) {
        add_bar(line, rates.load, rates.load < 0.8 ? text_style::success : text_style::warning, display);
    } else {
        line.push_back({fmt::format("{:{}}", alert, bar_width), text_style::error});
    }
    line.push_back(
        {fmt::format(rate_column_format, fmt::format("{:.0f}%", 100 * rates.load),
                     format_rate(rates.heartbeats), format_rate(rates.received), format_rate(rates.sent),
                     format_rate(rates.dropped), format_rate(rates.lost), format_rate(rates.transitions))});
    return line;
}

}  // namespace

std::vector<styled_line> draw_summary(const client::attachment& node, const client::state_counts& peer_counts,
                                      const activity_meter& meter, std::size_t max_shard_count,
                                      display_properties display) {
    const shm::segment& segment = node.get_segment();
    assert(meter.get_rates().size() == segment.shards.size());
    const instant now = monotonic_now();
    const engine_state engine = client::get_engine_state(segment, now);
    std::vector<styled_line> lines{
        {{"node " + node.get_node_name(), text_style::bold},
         {": "},
         {std::string{get_name(engine)},
          engine == engine_state::running ? text_style::success : text_style::error},
         {fmt::format(" ({}, pid {})", sanitize_text(segment.header->driver.view()), segment.header->pid)}},
        format_totals_line(peer_counts)};
    if (node.get_view_table() != nullptr) lines.push_back(format_group_line(node));

    lines.emplace_back();
    lines.push_back({{fmt::format("{:5} {:>4} {:{}}", "SHARD", "CORE", "LOAD", bar_width) +
                          fmt::format(rate_column_format, "", "BEATS/s", "IN/s", "OUT/s", "DROP/s", "LOST/s",
                                      "CHANGES/s") +
                          "  STALLS",
                      text_style::bold}});
    std::vector<std::string_view> alerts;
    std::vector<std::size_t> displayed_indexes;
    for (const shm::shard_block& shard : segment.shards) {
        displayed_indexes.push_back(alerts.size());
        alerts.push_back(get_shard_alert(segment, shard, now));
    }
    std::ranges::sort(displayed_indexes, std::greater{}, [&](std::size_t index) {
        return std::tuple{!alerts[index].empty(), meter.get_rates()[index].load,
                          displayed_indexes.size() - index};
    });
    displayed_indexes.resize(std::min(displayed_indexes.size(), max_shard_count));
    std::ranges::sort(displayed_indexes);
    for (const std::size_t index : displayed_indexes) {
        const shm::shard_counters& counters = segment.shards[index].counters;
        const std::uint64_t stall_count = counters.stall_count.get();
        const std::string core = counters.core.get() < 0 ? "any" : std::to_string(counters.core.get());
        lines.push_back(
            format_rates_line(std::to_string(index), core, meter.get_rates()[index], alerts[index], display));
        lines.back().push_back(
            {fmt::format("  {}", stall_count) +
             (stall_count > 0 ? ", up to " + to_text(counters.max_stall_duration.get()) : "")});
    }
    if (segment.shards.size() > 1)
        lines.push_back(format_rates_line("all", std::to_string(segment.shards.size()),
                                          meter.compute_total_rates(), "", display));
    lines.emplace_back();
    return lines;
}

std::vector<styled_line> draw_peers(const shm::segment& segment, std::span<const peer_row> peers, instant now,
                                    display_properties display) {
    constexpr std::size_t state_and_level_width = 2 + 7 + 1 + 7 + 1 + bar_width;
    constexpr auto time_column_format = " {:>8} {:>8} {:>8}  ";
    constexpr std::size_t times_width = 3 * 9 + 2;
    std::size_t name_width = 10;
    for (const peer_row& peer : peers) name_width = std::max(name_width, peer.get_name().size());
    name_width =
        std::min(name_width, std::max(display.width, state_and_level_width + 10) - state_and_level_width);
    std::size_t remaining_width = display.width - std::min(display.width, name_width + state_and_level_width);
    const bool has_time_columns = remaining_width >= times_width + 10;
    remaining_width -= std::min(remaining_width, has_time_columns ? times_width : 2);
    const std::size_t history_seconds =
        remaining_width >= 8 ? std::min(remaining_width, max_history_seconds) : 0;

    std::vector<styled_line> lines{
        {{fmt::format("{:{}}  {:7} {:>7} {:{}}", "PEER", name_width, "STATE", "LEVEL", "", bar_width) +
              (has_time_columns ? fmt::format(time_column_format, "SILENCE", "TIMEOUT", "SINCE") : "  ") +
              (history_seconds > 0 ? fmt::format("LAST {}s", history_seconds) : ""),
          text_style::bold}}};
    const std::vector<peer_history> histories = read_histories(segment, peers);
    for (std::size_t index = 0; index < peers.size(); ++index) {
        const peer_row& peer = peers[index];
        const duration timeout = shm::to_duration(peer.reading.suspect_after);
        // Truncate at the start, since the names in a fleet usually differ in their suffixes.
        const std::string name =
            peer.get_name().size() <= name_width
                ? std::string{peer.get_name()}
                : "~" + std::string{peer.get_name().substr(peer.get_name().size() - name_width + 1)};
        styled_line& line = lines.emplace_back(styled_line{
            {fmt::format("{:{}}  ", name, name_width)},
            {fmt::format("{:7}", get_name(peer.reading.state)), get_state_style(peer.reading.state)},
            {fmt::format(" {:>7} ", format_level(peer.reading.get_level()))}});
        add_bar(line, peer.reading.get_level() / peer.reading.curve.level_at(timeout),
                get_state_style(peer.reading.state), display);
        line.push_back({has_time_columns
                            ? fmt::format(time_column_format, to_text(peer.reading.silence), to_text(timeout),
                                          to_text(std::max(now - peer.state_change_time, 0ns)))
                            : "  "});
        for (const auto state : compute_worst_states(peer, histories[index], history_seconds, 1s, now)) {
            line.push_back(
                state ? styled_text{std::string{get_state_glyph(*state, display)}, get_state_style(*state)}
                      : styled_text{" "});
        }
    }
    return lines;
}

}  // namespace systole::top
