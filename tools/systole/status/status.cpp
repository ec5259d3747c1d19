#include "tools/systole/status/status.hpp"

#include "engine/time/duration_text.hpp"
#include "tools/systole/status/explain.hpp"
#include "tools/systole/status/peer_json.hpp"
#include "tools/systole/status/status_request.hpp"
#include "tools/systole/status/view.hpp"

namespace systole {
namespace {

using client::engine_state;

/// Without a filter or a limit, only `summary_row_count` rows of a larger fleet are printed.
constexpr std::size_t max_listed_peer_count = 100;
constexpr std::size_t summary_row_count = 20;

json to_json_number(std::uint64_t count) { return count; }
json to_json_number(duration time) { return time.count(); }

json describe_shard(const shm::segment& segment, const shm::shard_block& shard, instant now) {
    const shm::shard_counters& counters = shard.counters;
    json drop_counts = json::object();
    for (std::size_t reason = 1; reason < net::drop_reason_names.size(); ++reason) {
        drop_counts[std::string{net::drop_reason_names[reason]}] = counters.drop_counts[reason].get();
    }
    json description{{"engine", get_name(client::get_engine_state(segment, shard, now))},
                     {"core", counters.core.get() < 0 ? json{} : json(counters.core.get())},
                     {"busy_ns", nullptr},  // fixes the key's position; the loop below sets its value
                     {"clock", counters.clock.get().view()},
                     {"stamps", lookup_name(net::timestamp_source_names, counters.timestamp_source.get())},
                     {"link", counters.get_link_state()},
                     {"blind", client::is_blind(shard, now)},
                     {"blind_ns", shard.progress.unobserved_time.get().count()}};
    for (const shm::counter_definition& definition : shm::counter_definitions) {
        description[std::string{definition.json_key}] =
            std::visit([&](auto field) { return to_json_number((counters.*field).get()); }, definition.field);
    }
    description["dropped"] = std::move(drop_counts);
    return description;
}

json describe_node(const client::attachment& node, instant now) {
    const shm::segment& segment = node.get_segment();
    json shards = json::array();
    for (const shm::shard_block& shard : segment.shards)
        shards.push_back(describe_shard(segment, shard, now));
    return {{"node", node.get_node_name()},
            {"engine", get_name(client::get_engine_state(segment, now))},
            {"pid", segment.header->pid},
            {"driver", segment.header->driver.view()},
            {"shards", shards}};
}

void print_shard(std::size_t index, const json& shard) {
    const auto get_integer = [&](const char* key) { return shard[key].get<std::int64_t>(); };
    const std::string alert = shard["engine"] != "running" ? "NOT RUNNING, "
                              : shard["link"] == "down"    ? "LINK DOWN, "
                              : shard["blind"]             ? "BLIND, "
                              : shard["link"] != "up"      ? "ONE LINK DOWN, "
                                                           : "";
    print_line({{fmt::format("shard {}: ", index)},
                {alert, text_style::error},
                {fmt::format("clock {}, stamps {}, {} heartbeats in, {} packets out to {} subscription(s)",
                             to_json_text(shard["clock"]), to_json_text(shard["stamps"]),
                             get_integer("heartbeats"), get_integer("sent"), get_integer("subscriptions"))}});
    if (get_integer("blind_ns") > 0) {
        fmt::print(
            "  blind for {} in total: {} stall(s) of up to {}, {} packet(s) lost here, {} node fault(s)\n",
            to_text(duration{get_integer("blind_ns")}), get_integer("stalls"),
            to_text(duration{get_integer("longest_stall_ns")}), get_integer("lost"), get_integer("faults"));
    }
    std::vector<std::string> drops;
    for (const auto& [reason, count] : shard["dropped"].items()) {
        if (count > 0) drops.push_back(count.dump() + ' ' + reason);
    }
    if (!drops.empty()) fmt::print("  dropped: {}\n", fmt::join(drops, ", "));
    if (get_integer("send_failures") > 0) fmt::print("  could not send: {}\n", get_integer("send_failures"));
}

void print_node(const json& description, const client::attachment& node) {
    const std::string engine = description["engine"];
    print_line({{fmt::format("node {}: ", node.get_node_name())},
                {engine, engine == get_name(engine_state::running) ? text_style::success : text_style::error},
                {fmt::format(" (pid {})", description["pid"].get<int>())}});
    for (std::size_t index = 0; const json& shard : description["shards"]) print_shard(index++, shard);
    print_view_summary(node);
}

void print_table(const client::attachment& node, std::span<const peer_row> peers) {
    if (peers.empty()) return;
    std::size_t name_width = 4;
    for (const peer_row& peer : peers) name_width = std::max(name_width, peer.get_name().size());
    constexpr auto column_format = "  {:>8}  {:>8}  {:>8}  {:>9}  {:>10}  {}";
    fmt::print("\n");
    print_line(
        {{fmt::format("{:{}}  {:7}", "PEER", name_width, "STATE") +
              fmt::format(column_format, "LEVEL", "SILENCE", "TIMEOUT", "SINCE", "HEARTBEATS", "REASON"),
          text_style::bold}});
    const instant now = monotonic_now();
    styled_line line(4);
    for (const peer_row& peer : peers) {
        const std::string group_verdict = format_group_verdict(node.get_view_table(), peer.get_name());
        line[0] = {fmt::format("{:{}}  ", peer.get_name(), name_width)};
        line[1] = {fmt::format("{:7}", get_name(peer.reading.state)), get_state_style(peer.reading.state)};
        line[2] = {fmt::format(
            column_format, format_level(peer.reading.get_level()), to_text(peer.reading.silence),
            to_text(shm::to_duration(peer.reading.suspect_after)), to_text(now - peer.state_change_time),
            peer.reading.heartbeat_count, get_name(peer.reading.reason))};
        line[3] = {group_verdict.empty() ? "" : "; group: " + group_verdict};
        print_line(line);
    }
    const bfd_status_reader bfd_sessions{node.get_segment()};
    for (bool has_heading = false; const peer_row& peer : peers) {
        const auto session = bfd_sessions.find(peer.slot);
        if (!session) continue;
        if (!std::exchange(has_heading, true)) print_session_heading(name_width);
        print_session(peer.get_name(), name_width, *session);
    }
}

void print_fleet(const client::attachment& node, peer_query query, bool can_summarise) {
    if (can_summarise) query.limit = max_listed_peer_count;
    peer_listing listing = list_peers(node.get_segment(), query);
    const bool should_summarise = can_summarise && listing.match_count > max_listed_peer_count;
    if (should_summarise) listing.rows.resize(std::min(listing.rows.size(), summary_row_count));
    const std::size_t peer_count = listing.state_counts.get_total();
    fmt::print("{}{}{}\n", peer_count == 0 ? "" : fmt::format("{} peer(s): ", peer_count),
               listing.state_counts.to_text(),
               listing.match_count == peer_count ? "" : fmt::format("; {} matched", listing.match_count));
    print_table(node, listing.rows);
    if (!should_summarise) return;
    // On standard error, so that the user sees it even when the output is piped to `grep`.
    flush_output();
    fmt::print(stderr, "... and {} more; list them with --all, or filter by name or --state\n",
               listing.match_count - listing.rows.size());
}

void print_single_peer(const json& description, const client::attachment& node, const std::string& name,
                       bool is_json_output) {
    const auto match = find_peer(node.get_segment(), name);
    const auto peer = match ? read_row(node.get_segment(), match->slot) : std::nullopt;
    if (!peer)
        throw std::runtime_error{
            fmt::format("node \"{}\" watches no peer named {:?}", node.get_node_name(), name)};
    if (!is_json_output) {
        for (const styled_line& line : explain_peer(node, *peer)) print_line(line);
        return;
    }
    json history = json::array();
    const std::vector<peer_history> histories = read_histories(node.get_segment(), {&*peer, 1});
    for (const shm::transition& transition : histories.front()) {
        history.push_back({{"to", get_name(transition.to)},
                           {"reason", get_name(transition.reason)},
                           {"time_ns", to_nanoseconds(transition.time)}});
    }
    peer_json_writer{node, description}.add(
        *peer, {{"why", describe_reason(peer->reading)},
                {"interval_ns", shm::to_duration(peer->reading.announced_interval).count()},
                {"late_after_ns", shm::to_duration(peer->reading.late_after).count()},
                {"history", std::move(history)}});
    peer_json_writer::finish({list_peers(node.get_segment(), {.limit = 0}).state_counts, 1});
}

void print_peers(const json& description, const client::attachment& node, const status_request& request,
                 bool is_json_output) {
    peer_query query{.states = request.states,
                     .order = request.order.value_or(peer_order::worst),
                     .is_reversed = request.is_reversed,
                     .limit = request.limit.value_or(peer_query::unlimited)};
    for (const std::string& pattern : request.peers) query.names.add(pattern);
    // Machine-readable output is sorted only on request; otherwise it is streamed in constant memory.
    const auto for_each_peer = [&](const auto& visit) -> peer_totals {
        if (!request.order && !request.is_reversed && !request.limit)
            return stream_peers(node.get_segment(), query, visit);
        const peer_listing listing = list_peers(node.get_segment(), query);
        std::ranges::for_each(listing.rows, visit);
        return {listing.state_counts, listing.match_count};
    };

    if (request.is_names_only) {
        for_each_peer([](const peer_row& peer) { fmt::print("{}\n", peer.get_name()); });
    } else if (is_json_output) {
        peer_json_writer writer{node, description};
        peer_json_writer::finish(for_each_peer([&](const peer_row& peer) { writer.add(peer); }));
    } else {
        print_node(description, node);
        print_fleet(
            node, query,
            !request.should_list_all && !request.limit && request.peers.empty() && request.states.empty());
    }
}

}  // namespace

bool print_status(const std::string& node_name, const status_request& request, bool is_json_output) {
    try {
        const client::attachment node{node_name};
        const json description = describe_node(node, monotonic_now());
        const bool should_explain = request.peers.size() == 1 && request.states.empty() &&
                                    !request.is_names_only &&
                                    !client::name_patterns::has_wildcard(request.peers.front());
        should_explain ? print_single_peer(description, node, request.peers.front(), is_json_output)
                       : print_peers(description, node, request, is_json_output);
        flush_output();
        return description["engine"] == get_name(engine_state::running);
    } catch (const client::client_error& failure) {
        if (failure.error != ENOENT) throw;
        if (is_json_output)
            print_json_line(
                {{"node", node_name}, {"engine", get_name(engine_state::stopped)}, {"peers", json::array()}});
        fmt::print(stderr, "systole: {}\n", failure.what());
        return false;
    }
}

}  // namespace systole
