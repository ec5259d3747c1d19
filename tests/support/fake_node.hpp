#pragma once

#include <gmock/gmock.h>

#include "engine/shm/name_index.hpp"
#include "engine/shm/private_segment.hpp"

namespace systole::test {

/// A segment of two shards that the test writes in place of the engine, with peers named p-0, p-1 and so on.
class fake_node {
public:
    explicit fake_node(std::uint32_t peer_count) : segment_{{2, peer_count / 2 + 1}} {
        for (shm::shard_block& shard : get_segment().shards) {
            shard.progress.lease_deadline.set(now + 1000h);
            shard.progress.last_healthy_time.set(now + 1000h);
        }
        for (std::uint32_t peer_index = 0; peer_index < peer_count; ++peer_index)
            add_peer(peer_index, "p-" + std::to_string(peer_index));
    }

    void add_peer(std::uint32_t peer_index, const std::string& name) const {
        const shm::slot_id slot{peer_index};
        const std::uint32_t generation = get_segment().get_detail(slot).label.get().generation + 1;
        shm::peer_label label;
        label.name = shm::name_text::from_string(name);
        label.generation = generation;
        label.is_listed = 1;
        insert_peer(get_segment(), slot, label);
        shm::peer_record& record = get_segment().get_record(slot);
        record.generation.set(generation);
        record.heartbeat_count.set(1);
        record.late_after.set(1000h + now.time_since_epoch());
        record.curve_scale.set(1);
    }

    void remove_peer(std::uint32_t peer_index) const {
        set_state(peer_index, peer_state::unknown, state_reason::removed);
        get_segment().records[peer_index].generation.set(0);
        erase_peer(get_segment(), shm::slot_id{peer_index});
    }

    void set_state(std::uint32_t peer_index, peer_state state,
                   state_reason reason = state_reason::heartbeat) const {
        const shm::slot_id slot{peer_index};
        shm::peer_record& record = get_segment().get_record(slot);
        record.state.set(state);
        record.reason.set(reason);
        record.transition_count.add(1);
        get_segment().get_detail(slot).last_transition_time.set(now);
        get_segment().get_shard(slot).transitions.push(
            {now, slot, record.generation.get(), record.transition_count.get(), state, reason});
    }

    /// With a `curve_scale` of 1, the suspicion level equals the nanoseconds since the last heartbeat.
    void set_level(std::uint32_t peer_index, int level) const {
        get_segment().records[peer_index].last_rx_observed_time.set(observed_instant{duration{-level}});
    }

    [[nodiscard]] const shm::segment& get_segment() const noexcept { return segment_.get_segment(); }

    /// The simulated time, initially a whole minute.
    instant now = std::chrono::floor<std::chrono::minutes>(monotonic_now()) + 1min;

private:
    shm::private_segment segment_;
};

}  // namespace systole::test
