#include "tools/systoled/telemetry/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <deque>

#include "engine/os/memory.hpp"
#include "engine/shm/name_index.hpp"

namespace systole {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using label_list = std::vector<prometheus::ClientMetric::Label>;

class metric_family {
public:
    metric_family(std::string_view name, std::string_view help)
        : data{"systole_" + std::string{name}, std::string{help},
               name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge} {}

    /// Adds a series. A duration is converted to seconds, the Prometheus convention.
    template <class Value>
    void add(Value value, label_list labels = {}) {
        prometheus::ClientMetric& series = data.metric.emplace_back();
        series.label = std::move(labels);
        if constexpr (std::is_arithmetic_v<Value>) {
            series.counter.value = series.gauge.value = static_cast<double>(value);
        } else {
            series.counter.value = series.gauge.value = std::chrono::duration<double>{value}.count();
        }
    }

    MetricFamily data;
};

class family_list {
public:
    /// The returned reference is valid for the lifetime of the list.
    metric_family& add_family(std::string_view name, std::string_view help) {
        return families_.emplace_back(name, help);
    }

    std::vector<MetricFamily> take_families() {
        std::vector<MetricFamily> result;
        for (metric_family& entry : families_) {
            if (!entry.data.metric.empty()) result.push_back(std::move(entry.data));
        }
        return result;
    }

private:
    std::deque<metric_family> families_;
};

void add_state_metrics(family_list& out, const shm::segment& segment) {
    client::state_counts peer_counts;
    const std::size_t capacity = segment.geometry.get_capacity();
    client::for_each_reading(
        segment, [&](shm::slot_id /*slot*/, const client::reading& peer) { ++peer_counts[peer.state]; });
    metric_family& states = out.add_family("peers", "Peers in each state.");
    metric_family& transitions = out.add_family("transitions_total", "Transitions, by the state entered.");
    for (std::size_t state = 0; state < peer_state_names.size(); ++state) {
        std::uint64_t transition_count = 0;
        for (const shm::shard_block& shard : segment.shards)
            transition_count += shard.counters.transition_counts[state].get();
        states.add(peer_counts.counts[state], {{"state", std::string{peer_state_names[state]}}});
        transitions.add(transition_count, {{"to", std::string{peer_state_names[state]}}});
    }
    out.add_family("peer_capacity", "Maximum number of peers that the node can watch.").add(capacity);
}

void add_shard_metrics(family_list& out, const shm::segment& segment) {
    using block = shm::shard_block;
    const auto add_per_shard = [&](std::string_view name, std::string_view help, const auto& get_value) {
        metric_family& family = out.add_family(name, help);
        for (std::size_t index = 0; const block& shard : segment.shards)
            family.add(get_value(shard), {{"shard", std::to_string(index++)}});
    };

    add_per_shard(
        "shard_running", "1 while the shard's poll loop renews its lease.", [&](const block& shard) {
            return client::get_engine_state(segment, shard, monotonic_now()) == client::engine_state::running;
        });
    add_per_shard("shard_blind", "1 while the shard has been unable to receive for longer than a timeout.",
                  [](const block& shard) { return client::is_blind(shard, monotonic_now()); });
    add_per_shard("shard_link_up", "1 while every link that the shard's peers need is up.",
                  [](const block& shard) { return shard.counters.get_link_state() == "up"; });
    add_per_shard("shard_blind_seconds_total",
                  "Time in which the shard could not receive, which is excluded from every peer's silence.",
                  [](const block& shard) { return shard.progress.unobserved_time.get(); });
    for (const shm::counter_definition& definition : shm::counter_definitions) {
        const auto add_field = [&](auto field) {
            add_per_shard(definition.metric_name, definition.help,
                          [field](const block& shard) { return (shard.counters.*field).get(); });
        };
        std::visit(add_field, definition.field);
    }

    metric_family& shard_info =
        out.add_family("shard_info", "The shard's core, clock source and packet timestamp source.");
    metric_family& dropped_packets =
        out.add_family("packets_dropped_total", "Packets received and dropped, by reason.");
    for (std::size_t index = 0; index < segment.shards.size(); ++index) {
        const shm::shard_counters& shard = segment.shards[index].counters;
        const std::string shard_label = std::to_string(index);
        shard_info.add(1, {{"shard", shard_label},
                           {"core", shard.core.get() < 0 ? "any" : std::to_string(shard.core.get())},
                           {"clock", std::string{shard.clock.get().view()}},
                           {"stamps", std::string{lookup_name(net::timestamp_source_names,
                                                              shard.timestamp_source.get())}}});
        for (std::size_t reason = 1; reason < net::drop_reason_names.size(); ++reason) {
            dropped_packets.add(
                shard.drop_counts[reason].get(),
                {{"shard", shard_label}, {"reason", std::string{net::drop_reason_names[reason]}}});
        }
    }
}

void add_group_metrics(family_list& out, client::attachment node) {
    const client::group_view view = read_view(node);
    const auto [failed_count, suspected_count] = client::count_group_verdicts(*node.get_view_table());
    out.add_family("group_members", "Monitors in the group.").add(view.member_count);
    out.add_family("group_epoch", "The epoch of the latest view.").add(view.epoch);
    out.add_family("group_stale", "1 while no majority confirms the view.").add(view.is_stale);
    out.add_family("group_voting", "1 while this member votes.").add(view.is_voting);
    out.add_family("group_leading", "1 while this member considers itself the leader.")
        .add(view.leader.view() == node.get_node_name());
    out.add_family("group_failed_peers", "Peers in the view's failed set.").add(failed_count);
    out.add_family("group_suspected_peers", "Peers that at least one member suspects.").add(suspected_count);
}

void add_peer_metrics(family_list& out, const shm::segment& segment, const client::name_patterns& patterns) {
    metric_family& state = out.add_family("peer_state", "1, with the peer's state as a label.");
    metric_family& level = out.add_family("peer_level", "The peer's suspicion level.");
    metric_family& silence =
        out.add_family("peer_silence_seconds", "Observed silence since the peer's last heartbeat.");
    metric_family& timeout =
        out.add_family("peer_timeout_seconds", "The silence at which the peer is suspected.");
    metric_family& heartbeats = out.add_family("peer_heartbeats_total", "Heartbeats accepted from the peer.");
    metric_family& transitions = out.add_family("peer_transitions_total", "State transitions of the peer.");
    constexpr std::size_t bytes_per_peer = 2048;
    std::size_t omitted_count = 0;
    client::for_each_reading(segment, [&](shm::slot_id slot, const client::reading& peer) {
        const auto label = read_label(segment, slot);
        if (!label || !label->is_listed || label->generation != peer.generation ||
            !patterns.has_match(label->name))
            return;
        if (state.data.metric.size() == metrics_source::max_exported_peers) {
            ++omitted_count;
            return;
        }
        // The vectors are about to double their capacity.
        if (const auto& series = state.data.metric; series.size() == series.capacity())
            os::require_memory({2 * series.size() * bytes_per_peer});
        const label_list peer_labels{{"peer", std::string{label->name.view()}}};
        state.add(1, {peer_labels.front(), {"state", std::string{get_name(peer.state)}}});
        level.add(peer.get_level(), peer_labels);
        silence.add(peer.silence, peer_labels);
        timeout.add(peer.suspect_after, peer_labels);
        heartbeats.add(peer.heartbeat_count, peer_labels);
        transitions.add(peer.transition_count, peer_labels);
    });
    // Serializing the series, and copying the text into the response, needs about as much again.
    os::require_memory({state.data.metric.size() * bytes_per_peer});
    out.add_family("omitted_peers", "Peers that `peers` selects, beyond the limit on per-peer series.")
        .add(omitted_count);
}

}  // namespace

metrics_source::metrics_source(client::attachment node, const std::vector<std::string>& peers)
    : node_{std::move(node)} {
    for (const std::string& pattern : peers) peer_patterns_.add(pattern);
}

std::string metrics_source::scrape() const {
    const shm::segment& segment = node_.get_segment();
    family_list out;
    out.add_family("info", "The node's name, version and driver.")
        .add(1, {{"name", node_.get_node_name()},
                 {"version", SYSTOLE_VERSION},
                 {"driver", std::string{segment.header->driver.view()}}});
    out.add_family("start_time_seconds", "Start time of the node, in seconds since the Unix epoch.")
        .add(start_time_.time_since_epoch());
    add_state_metrics(out, segment);
    add_shard_metrics(out, segment);
    if (node_.get_view_table() != nullptr) add_group_metrics(out, node_);
    if (!peer_patterns_.empty()) add_peer_metrics(out, segment, peer_patterns_);
    return prometheus::TextSerializer{}.Serialize(out.take_families());
}

}  // namespace systole
