#include "tools/systole/status/view.hpp"

#include <fmt/core.h>

#include <map>

#include "client/group_view.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systole/status/styled.hpp"

namespace systole {
namespace {

/// A group view with its sorted failed set. `node` keeps the mapping that `failed_peers` points into.
struct view_snapshot {
    explicit view_snapshot(client::attachment source)
        : node{std::move(source)}, header{read_view(node, failed_peers)} {
        std::erase_if(failed_peers, [](std::string_view name) { return !net::is_peer_name(name); });
        std::ranges::sort(failed_peers);
    }

    [[nodiscard]] std::string_view get_leader() const {
        return net::is_simple_name(header.leader.view()) ? header.leader.view() : "";
    }
    [[nodiscard]] json get_leader_json() const { return get_leader().empty() ? json{} : json(get_leader()); }
    [[nodiscard]] std::string_view format_staleness() const { return header.is_stale ? "stale" : "current"; }

    [[nodiscard]] std::string get_advice() const {
        std::string text{node.get_view_table()->diagnostic.get().value_or(shm::diagnostic_text{}).view()};
        std::ranges::replace_if(
            text, [](unsigned char character) { return character < ' ' || character == 0x7f; }, '?');
        return header.is_stale && text.empty() ? "the daemon has stopped or stalled" : text;
    }

    void print_summary() const {
        fmt::print("group of {}: epoch {}, {}, leader {}, {} failed\n", header.member_count, header.epoch,
                   header.is_stale ? "STALE" : "current", get_leader().empty() ? "(none)" : get_leader(),
                   failed_peers.size());
        if (!get_advice().empty()) fmt::print("  {}\n", get_advice());
    }

    client::attachment node;
    std::vector<std::string_view> failed_peers;
    client::group_view header;
};

void print_changes(const view_snapshot& old_view, const view_snapshot& new_view, bool is_json_output) {
    const bool is_new_epoch = new_view.header.epoch != old_view.header.epoch;
    const instant now = monotonic_now();
    const std::string common_fields =
        fmt::format(R"("epoch":{},"leader":{},"stale":{})", new_view.header.epoch,
                    new_view.get_leader_json().dump(), new_view.header.is_stale);
    const auto print_change = [&](std::string_view peer, std::string_view from, std::string_view to,
                                  std::string_view reason) {
        const instant time = reason == "view" && is_new_epoch ? new_view.header.publish_time : now;
        if (is_json_output) {
            fmt::print(R"({{"peer":"{}","from":"{}","to":"{}","reason":"{}","time_ns":{},{}}})"
                       "\n",
                       peer, from, to, reason, to_nanoseconds(time), common_fields);
        } else {
            fmt::print("{}  {}  {} -> {} ({}, epoch {})\n", format_time_of_day(time), peer, from, to, reason,
                       new_view.header.epoch);
        }
    };

    std::vector<std::string_view> changed_peers;
    std::ranges::set_symmetric_difference(old_view.failed_peers, new_view.failed_peers,
                                          std::back_inserter(changed_peers));
    for (const std::string_view peer : changed_peers) {
        const bool is_failed = std::ranges::binary_search(new_view.failed_peers, peer);
        print_change(peer, is_failed ? "trusted" : "failed", is_failed ? "failed" : "trusted", "view");
    }
    if (new_view.header.is_stale != old_view.header.is_stale || (is_new_epoch && changed_peers.empty()))
        print_change(new_view.node.get_node_name(), old_view.format_staleness(), new_view.format_staleness(),
                     "view");
    if (new_view.get_leader() != old_view.get_leader()) {
        if (!old_view.get_leader().empty())
            print_change(old_view.get_leader(), "leader", "follower", "leader");
        if (!new_view.get_leader().empty())
            print_change(new_view.get_leader(), "follower", "leader", "leader");
    }
    flush_output();
}

}  // namespace

void print_view(const std::string& node, bool is_json_output) {
    const view_snapshot view{client::attachment{node}};
    std::map<std::string_view, std::uint32_t> suspecting_counts;
    view.node.get_view_table()->for_each([&](const shm::view_entry& entry) {
        const std::uint32_t suspecting_count = client::get_latest_verdict(&entry).suspecting_count;
        if (suspecting_count > 0 && net::is_peer_name(entry.get_name()))
            suspecting_counts[entry.get_name()] = suspecting_count;
    });

    if (is_json_output) {
        json counts = json::array();
        for (const auto& [name, suspecting_count] : suspecting_counts)
            counts.push_back({{"name", name}, {"monitors", suspecting_count}});
        print_json_line({{"epoch", view.header.epoch},
                         {"leader", view.get_leader_json()},
                         {"stale", view.header.is_stale},
                         {"failed", view.failed_peers},
                         {"suspected", std::move(counts)},
                         {"members", view.header.member_count},
                         {"voting", view.header.is_voting},
                         {"advice", view.get_advice()}});
    } else {
        view.print_summary();
        for (const std::string_view name : view.failed_peers) suspecting_counts.try_emplace(name, 0);
        for (const auto& [name, suspecting_count] : suspecting_counts) {
            const bool is_failed = std::ranges::binary_search(view.failed_peers, name);
            fmt::print("{:7}  {} (suspected by {})\n", is_failed ? "failed" : "trusted", name,
                       suspecting_count);
        }
        flush_output();
    }
}

void print_view_summary(client::attachment node) {
    if (node.get_view_table() != nullptr) view_snapshot{std::move(node)}.print_summary();
}

std::jthread watch_view(client::attachment node, bool is_json_output) {
    if (node.get_view_table() == nullptr) return {};
    return std::jthread{[current_view = view_snapshot{std::move(node)},
                         is_json_output](const std::stop_token& stop_token) mutable {
        while (!stop_token.stop_requested()) {
            try {
                client::attachment source = current_view.node;
                if (!wait_for_view(source, current_view.header, monotonic_now() + 100ms)) continue;
                view_snapshot next_view{std::move(source)};
                print_changes(current_view, next_view, is_json_output);
                current_view = std::move(next_view);
            } catch (const client::client_error& failure) {
                if (failure.error != EAGAIN) return;  // the node has restarted without a group
            } catch (const std::system_error&) {
                return;  // the main thread will report the same output error
            }
        }
    }};
}

}  // namespace systole
