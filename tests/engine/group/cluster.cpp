#include "tests/engine/group/cluster.hpp"

#include "engine/group/codec.hpp"

namespace systole::group::test {

cluster::cluster(std::size_t size, std::uint64_t seed, std::size_t quorum_size)
    : random{seed},
      monitors(size),
      quorum_size_{quorum_size != 0 ? quorum_size : quorum_config{.member_count = size}.quorum_size} {
    for (member_index member_id = 0; member_id < size; ++member_id)
        names.emplace_back(1, static_cast<char>('a' + member_id));
    for (member_index member_id = 0; member_id < size; ++member_id) {
        monitors[member_id].member_list = names;
        start(member_id);
    }
}

void cluster::start(member_index member_id) {
    monitor& node = monitors[member_id];
    const recovered_state recovered = node.file.empty() ? recovered_state{} : journal::recover(node.file);
    if (!recovered.error.empty() && node.epoch != 0) violations.insert("crash recovery");
    node.instance.emplace(
        node.member_list, quorum_config{member_id, size(), quorum_size_}, recovered,
        [this] { return random.next_integer(); }, now);
    node.writer = journal{1000};  // a small allowance forces frequent rewrites
    node.failed_peers.clear();
    node.suspected_peers.clear();
    node.wakeup_time = now;
    node.verdicts[names[member_id]] = verdict::alive;
}

void cluster::crash(member_index member_id) {
    monitor& node = monitors[member_id];
    if (random.next_bool(0.5)) node.file.replace(0, node.unsynced_header.size(), node.unsynced_header);
    node.unsynced_header.clear();
    for (const auto& [peer, own_verdict] : node.verdicts) node.withdrawal_times[{peer, own_verdict}] = now;
    node.verdicts.clear();
    node.rx_queue.clear();
    node.instance.reset();
    node.should_crash_in_next_store = node.is_frozen = false;
    node.wakeup_time = instant::max();
}

void cluster::erase_state(member_index member_id) {
    crash(member_id);
    monitors[member_id].file.clear();
    monitors[member_id].epoch = 0;
}

void cluster::set_frozen(member_index member_id, bool is_frozen) {
    monitors[member_id].is_frozen = is_frozen;
    monitors[member_id].wakeup_time = is_frozen || !is_running(member_id) ? instant::max() : now;
}

void cluster::set_verdict(member_index member_id, const std::string& peer, verdict own_verdict) {
    monitor& node = monitors[member_id];
    if (!node.instance || node.is_frozen || peer == names[member_id]) return;
    const verdict previous_verdict = std::exchange(node.verdicts[peer], own_verdict);
    if (previous_verdict == own_verdict) return;
    node.withdrawal_times[{peer, previous_verdict}] = now;
    node.instance->set_own_verdicts({peer, own_verdict});
    node.wakeup_time = now;
}

bool cluster::readmit(member_index member_id, std::optional<epoch_number> min_epoch_exclusive) {
    return is_running(member_id) && (*this)[member_id].request_readmission(min_epoch_exclusive);
}

void cluster::set_links(member_index member_id, link_impairment impairment) {
    for (member_index other_id = 0; other_id < size(); ++other_id)
        links[member_id][other_id] = links[other_id][member_id] = impairment;
}

void cluster::run_for(duration run_duration) {
    const instant end_time = now + run_duration;
    for (;;) {
        const auto next_monitor = std::ranges::min_element(monitors, {}, &monitor::wakeup_time);
        const instant arrival_time = in_flight_.empty() ? instant::max() : in_flight_.begin()->first;
        if (std::min(arrival_time, next_monitor->wakeup_time) > end_time) break;
        now = std::min(arrival_time, next_monitor->wakeup_time);
        if (arrival_time > now) {
            step(next_monitor - monitors.begin());
            continue;
        }
        in_flight_message delivery = std::move(in_flight_.extract(in_flight_.begin()).mapped());
        monitor& receiver = monitors[delivery.to];
        if (!receiver.instance) continue;
        receiver.rx_queue.emplace_back(delivery.from, std::move(delivery.bytes));
        if (!receiver.is_frozen)
            receiver.wakeup_time =
                std::min(receiver.wakeup_time,
                         now + random.next_duration(500us));  // so that a step processes several messages
    }
    now = end_time;
}

bool cluster::run_until(const std::function<bool()>& predicate, duration timeout) {
    for (const instant end_time = now + timeout; now < end_time;) {
        run_for(10ms);
        if (predicate()) return true;
    }
    return false;
}

void cluster::step(member_index member_id) {
    monitor& node = monitors[member_id];
    for (const auto& [from, bytes] : node.rx_queue) node.instance->receive(from, decode_message(bytes), now);
    node.rx_queue.clear();
    member::output out = node.instance->step(now);
    node.wakeup_time = out.next_step_time;
    if (out.record_to_store) store_record(member_id, *out.record_to_store);
    if (!node.instance) return;

    for (auto& [to, bytes] : out.messages_to_send) {
        const link_impairment& link_path = links[member_id][to];
        bytes_sent += bytes.size();
        if (random.next_bool(link_path.loss_probability)) continue;
        const auto draw_arrival_time = [&] { return now + 50us + random.next_duration(link_path.max_delay); };
        if (random.next_bool(link_path.duplicate_probability))
            in_flight_.emplace(draw_arrival_time(), in_flight_message{member_id, to, bytes});
        in_flight_.emplace(draw_arrival_time(), in_flight_message{member_id, to, std::move(bytes)});
    }
    publish_view(member_id);
}

void cluster::store_record(member_index member_id, const state_record& record) {
    monitor& node = monitors[member_id];
    const bool is_synced = !node.should_crash_in_next_store || random.next_bool(0.3);
    if (node.writer.is_full()) {
        const std::string file = node.writer.make_snapshot_file(node.instance->make_snapshot());
        if (is_synced) node.file = file, node.unsynced_header.clear();
    } else {
        journal::append_operation operation = node.writer.append(record);
        if (is_synced) {
            node.file.replace(0, node.unsynced_header.size(), node.unsynced_header);
            node.unsynced_header = operation.header;
        } else {  // Torn write: only a prefix or a suffix of the record reaches the disk.
            const std::size_t cut_offset = random.next_below(operation.record.size());
            if (random.next_bool(0.5))
                operation.record.resize(cut_offset);
            else
                operation.record.replace(0, cut_offset, cut_offset, '\0');
            ++torn_write_count;
        }
        node.file.replace(operation.offset, std::string::npos, operation.record);
    }
    if (node.should_crash_in_next_store) crash(member_id);
}

void cluster::publish_view(member_index member_id) {
    monitor& node = monitors[member_id];
    const auto set_membership = [](name_set& set, std::string_view name, bool is_present) {
        if (is_present)
            set.emplace(name);
        else
            set.erase(std::string{name});
    };
    node.instance->drain_changes(
        [&](std::string_view name, peer_status status, std::uint32_t /*cached_index*/) {
            set_membership(node.failed_peers, name, status.is_failed);
            set_membership(node.suspected_peers, name, status.suspecting_count > 0);
        },
        [](std::string_view, std::uint32_t) {});

    const epoch_number epoch = node.instance->get_epoch();
    if (epoch < std::exchange(node.epoch, epoch)) violations.insert("epoch monotonicity");
    if (epoch == 0) return;

    const auto [view, is_new] = history.try_emplace(epoch, node.failed_peers, now);
    if (view->second.failed_peers != node.failed_peers) violations.insert("agreement");
    if (const auto previous_view = history.find(epoch - 1);
        is_new && previous_view != history.end() &&
        node.instance->make_snapshot().state.view.decision_round != 0)
        check_validity(previous_view->second, node.failed_peers);
    if (const auto next_view = std::next(view);
        next_view != history.end() &&
        next_view->second.first_publish_time + lease_duration < node.instance->get_lease_deadline())
        violations.insert("staleness of superseded views");
}

// Each changed peer needs a strict majority that held the matching verdict since `previous_view` was
// published, or within `lease_duration` before that.
void cluster::check_validity(const agreed_view& previous_view, const name_set& failed_peers) {
    std::vector<std::string> changed_peers;
    std::ranges::set_symmetric_difference(previous_view.failed_peers, failed_peers,
                                          std::back_inserter(changed_peers));
    for (const std::string& peer : changed_peers) {
        const verdict required_verdict = failed_peers.contains(peer) ? verdict::suspect : verdict::alive;
        const std::size_t vote_count = std::ranges::count_if(monitors, [&](const monitor& node) {
            const auto current_verdict = node.verdicts.find(peer);
            const auto withdrawal = node.withdrawal_times.find({peer, required_verdict});
            return (current_verdict != node.verdicts.end() && current_verdict->second == required_verdict) ||
                   (withdrawal != node.withdrawal_times.end() &&
                    withdrawal->second + lease_duration >= previous_view.first_publish_time);
        });
        if (2 * vote_count <= size()) violations.insert("validity");
    }
}

}  // namespace systole::group::test
