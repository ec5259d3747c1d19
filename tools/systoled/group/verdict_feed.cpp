#include "tools/systoled/group/verdict_feed.hpp"

#include "engine/shm/name_index.hpp"

namespace systole {
namespace {

static_assert(group::max_name_length == net::max_name_length);

group::verdict to_verdict(peer_state state) noexcept {
    if (is_failed(state)) return group::verdict::suspect;
    switch (state) {
        case peer_state::alive:
        case peer_state::late: return group::verdict::alive;
        case peer_state::left: return group::verdict::left;
        default: return group::verdict::abstain;
    }
}

}  // namespace

void verdict_feed::process_event(const client::event& event) {
    if (!event.is_lapped) return report_state(event.slot, event.generation, event.to);
    // During an overrun a slot may have been reused and ended in the same state, which yields no event.
    for (std::uint32_t slot = 0; slot < reported_peers_.size(); ++slot) {
        const shm::peer_record& record = segment_.records[slot];
        if (const auto generation = record.generation.get(); generation != reported_peers_[slot].generation)
            report_state(shm::slot_id{slot}, generation, record.state.get());
    }
}

void verdict_feed::report_state(shm::slot_id slot, std::uint32_t generation, peer_state state) {
    const auto index = static_cast<std::size_t>(slot);
    if (index >= reported_peers_.size()) reported_peers_.resize(index + 1);
    reported_peer& peer = reported_peers_[index];
    if (peer.generation != generation) {
        if (!peer.name.empty() && !find_peer(segment_, peer.name)) set_verdict(peer, group::verdict::abstain);
        const auto label = read_label(segment_, slot);
        const bool is_label_current = label && label->generation == generation;
        peer = {std::string{is_label_current ? label->name.view() : ""}, is_label_current ? generation : 0};
    }
    if (!peer.name.empty()) set_verdict(peer, to_verdict(state));
}

void verdict_feed::set_verdict(reported_peer& peer, group::verdict new_verdict) {
    if (std::exchange(peer.verdict, new_verdict) != new_verdict) changes_.push_back(peer.name, new_verdict);
}

}  // namespace systole
