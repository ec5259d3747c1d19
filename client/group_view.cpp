#include "client/group_view.hpp"

#include "engine/shm/doorbell.hpp"

namespace systole::client {
namespace {

instant get_stale_time(const attachment& node) noexcept {
    const auto summary =
        node.get_view_table() != nullptr ? node.get_view_table()->summary.get() : std::nullopt;
    return summary && !node.get_segment().header->is_stopped.get() ? summary->expiry_time : instant::min();
}

/// Calls `read_entries(table, view_version)` until it has run on one unchanged view, and returns that view.
group_view read_consistently(attachment& node, const auto& read_entries) {
    const instant start_time = monotonic_now();
    if (start_time >= get_stale_time(node)) node.reattach(start_time);
    const shm::view_table* const views = node.get_view_table();
    if (views == nullptr)
        throw client_error{ENOTSUP,
                           "node \"" + node.get_node_name() + "\" has no [group] in its configuration"};
    int failed_read_count = 0;
    do {
        if (const auto summary =
                views->read_view([&](std::uint64_t view_version) { read_entries(*views, view_version); })) {
            const bool is_stale =
                monotonic_now() >= summary->expiry_time || node.get_segment().header->is_stopped.get();
            return {summary->epoch,
                    is_stale,
                    summary->voter_count != 0,
                    summary->member_count,
                    summary->publish_time,
                    net::is_peer_name(summary->leader.view()) ? summary->leader : shm::name_text{}};
        }
        // The writer locks only one of the summary's two copies, so repeated failures mean corruption.
        failed_read_count = views->summary.get() ? 0 : failed_read_count + 1;
        if (failed_read_count == 3) throw make_corrupt_segment_error(node.get_node_name());
    } while (monotonic_now() < start_time + 1s);
    throw client_error{EAGAIN, "the view of node \"" + node.get_node_name() +
                                   "\" changed during every read for 1s; try again"};
}

}  // namespace

group_view read_view(attachment& node) {
    return read_consistently(node, [](const shm::view_table&, std::uint64_t) {});
}

group_view read_view(attachment& node, std::string_view peer, shared_verdict& verdict) {
    return read_consistently(node, [&](const shm::view_table& views, std::uint64_t view_version) {
        const shm::view_entry* const entry = views.find(peer);
        verdict = {get_latest_verdict(entry).suspecting_count,
                   entry != nullptr && entry->verdict.get().is_failed_in(view_version)};
    });
}

group_view read_view(attachment& node, std::vector<std::string_view>& failed_names) {
    return read_consistently(node, [&](const shm::view_table& views, std::uint64_t view_version) {
        failed_names.clear();
        views.for_each([&](const shm::view_entry& entry) {
            if (entry.verdict.get().is_failed_in(view_version)) failed_names.push_back(entry.get_name());
        });
    });
}

std::optional<group_view> wait_for_view(attachment& node, const group_view& known_view, instant deadline) {
    constexpr duration reattach_interval = 10ms;
    for (;;) {
        const std::uint64_t run_id = node.get_run_id();
        const std::uint32_t doorbell_count = shm::get_doorbell_count(*node.get_segment().header);
        const group_view view = read_view(node);
        if (view.epoch != known_view.epoch || view.is_stale != known_view.is_stale ||
            view.leader.view() != known_view.leader.view())
            return view;
        const instant now = monotonic_now();
        const instant wakeup_time =
            std::min(deadline, view.is_stale ? now + reattach_interval : std::max(get_stale_time(node), now));
        if (now >= deadline ||
            (run_id == node.get_run_id() &&
             !shm::wait_for_doorbell(*node.get_segment().header, doorbell_count, wakeup_time)))
            return std::nullopt;
    }
}

}  // namespace systole::client
