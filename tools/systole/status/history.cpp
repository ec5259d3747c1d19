#include "tools/systole/status/history.hpp"

#include <cassert>
#include <set>
#include <unordered_map>

namespace systole {

std::vector<peer_history> read_histories(const shm::segment& segment, std::span<const peer_row> peers) {
    std::unordered_map<shm::slot_id, std::size_t> index_by_slot;
    std::set<const shm::transition_ring*> rings;
    for (std::size_t peer_index = 0; peer_index < peers.size(); ++peer_index) {
        index_by_slot[peers[peer_index].slot] = peer_index;
        rings.insert(&segment.get_shard(peers[peer_index].slot).transitions);
    }
    std::vector<peer_history> histories(peers.size());
    for (const shm::transition_ring* const ring : rings) {
        // Read from newest to oldest, so that concurrent overwrites truncate the history instead of leaving a
        // gap.
        const std::uint64_t head = ring->get_head();
        for (std::uint64_t age = 1; age <= std::min<std::uint64_t>(head, shm::transition_ring::size); ++age) {
            shm::transition transition{};
            if (std::uint64_t cursor = head - age; ring->read(cursor, transition) != shm::ring_result::entry)
                break;
            const auto entry = index_by_slot.find(transition.slot);
            if (entry != index_by_slot.end() &&
                peers[entry->second].label.generation == transition.generation)
                histories[entry->second].push_back(transition);
        }
    }
    for (peer_history& history : histories) std::ranges::reverse(history);
    return histories;
}

std::vector<std::optional<peer_state>> compute_worst_states(const peer_row& peer, const peer_history& history,
                                                            std::size_t bucket_count, duration bucket_width,
                                                            instant now) {
    assert(bucket_width > 0ns);
    std::vector<std::optional<peer_state>> buckets(bucket_count);
    const auto last_index = static_cast<std::int64_t>(bucket_count) - 1;
    const auto get_bucket_index = [&](instant time) {
        return std::min(last_index, last_index - (now.time_since_epoch() / bucket_width -
                                                  time.time_since_epoch() / bucket_width));
    };
    const auto record_state = [&](peer_state state, instant start_time, instant end_time) {
        for (std::int64_t bucket_index = std::max<std::int64_t>(get_bucket_index(start_time), 0);
             bucket_index <= get_bucket_index(end_time); ++bucket_index) {
            auto& worst_state = buckets[static_cast<std::size_t>(bucket_index)];
            if (!worst_state || get_severity(state) > get_severity(*worst_state)) worst_state = state;
        }
    };
    for (std::size_t index = 0; index < history.size(); ++index) {
        const instant transition_end_time =
            index + 1 < history.size() ? history[index + 1].time : peer.state_change_time;
        record_state(history[index].to, history[index].time,
                     std::max(transition_end_time, history[index].time));
    }
    record_state(peer.reading.state, peer.state_change_time, now);
    return buckets;
}

}  // namespace systole
