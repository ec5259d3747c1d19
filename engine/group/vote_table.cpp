#include "engine/group/vote_table.hpp"

#include <cassert>

namespace systole::group {

void vote_table::recount_votes(row& peer) {
    const bool should_send_vote =
        peer.own_verdict == verdict::suspect || (peer.own_verdict == verdict::alive && peer.is_failed);
    if (const verdict vote = should_send_vote ? peer.own_verdict : verdict::abstain;
        vote != peer.get_vote(config_.self_index)) {
        peer.set_vote(config_.self_index, vote);
        unsent_votes_.push_back(peer.name, vote);
    }

    const bool is_pending =
        ((peer.is_failed ? peer.alive_votes : peer.suspect_votes) & voters_).size() >= config_.quorum_size;
    if (is_pending && peer.pending_index == not_pending) {
        peer.pending_index = static_cast<std::uint32_t>(pending_rows_.size());
        pending_rows_.push_back(rows_.get_index(peer));
        has_new_pending_ = true;
    } else if (!is_pending && peer.pending_index != not_pending) {
        assert(pending_rows_[peer.pending_index] == rows_.get_index(peer));
        rows_[pending_rows_.back()].pending_index = peer.pending_index;
        pending_rows_[peer.pending_index] = pending_rows_.back();
        pending_rows_.pop_back();
        peer.pending_index = not_pending;
    }

    if (!peer.is_dirty && (peer.is_unused() || peer.last_reported != compute_status(peer))) {
        peer.is_dirty = true;
        dirty_rows_.push_back(rows_.get_index(peer));
    }
}

void vote_table::set_own_verdicts(const name_list& own_verdicts) {
    rows_.update(own_verdicts, [&](row& peer, verdict new_verdict) {
        peer.own_verdict = new_verdict;
        recount_votes(peer);
    });
}

verdict vote_table::get_own_verdict(std::string_view name) const { return rows_.find(name).own_verdict; }

peer_status vote_table::get_status(std::string_view name) const { return compute_status(rows_.find(name)); }

name_list vote_table::get_all_votes() const {
    name_list votes;
    for (const row& peer : rows_.get_rows())
        if (const verdict vote = peer.get_vote(config_.self_index); vote != verdict::abstain)
            votes.push_back(peer.name, vote);
    return votes;
}

void vote_table::record_votes(member_index from, const name_list& votes) {
    assert(from < config_.member_count);
    rows_.update(votes, [&](row& peer, verdict vote) {
        peer.set_vote(from, vote);
        recount_votes(peer);
    });
}

void vote_table::clear_votes(member_index from) {
    assert(from < config_.member_count);
    for (row& peer : rows_.get_rows()) {
        if (peer.get_vote(from) == verdict::abstain) continue;
        peer.set_vote(from, verdict::abstain);
        recount_votes(peer);
    }
}

void vote_table::set_voters(member_set voters) {
    if (std::exchange(voters_, voters) == voters) return;
    for (row& peer : rows_.get_rows())
        if (!peer.is_unused()) recount_votes(peer);
}

name_list vote_table::make_pending_change() {
    name_list change;
    rows_.for_each(pending_rows_, [&](const row& peer) {
        change.push_back(peer.name, peer.is_failed ? verdict::alive : verdict::suspect);
    });
    return change;
}

void vote_table::apply_change(const name_list& change) {
    rows_.update(change, [&](row& peer, verdict peer_verdict) {
        peer.is_failed = peer_verdict == verdict::suspect;
        recount_votes(peer);
    });
}

name_list vote_table::get_failed_peers() const {
    name_list names;
    for (const row& peer : rows_.get_rows())
        if (peer.is_failed) names.push_back(peer.name, verdict::suspect);
    return names;
}

name_list vote_table::compute_change_to(const name_list& failed_peers) const {
    name_list change;
    std::vector<bool> is_still_failed(rows_.get_rows().size());
    failed_peers.for_each([&](std::string_view name, verdict) {
        const row& peer = rows_.find(name);
        is_still_failed[rows_.get_index(peer)] = true;
        if (!peer.is_failed) change.push_back(name, verdict::suspect);
    });
    for (const row& peer : rows_.get_rows())
        if (peer.is_failed && !is_still_failed[rows_.get_index(peer)])
            change.push_back(peer.name, verdict::alive);
    return change;
}

}  // namespace systole::group
