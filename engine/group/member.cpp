#include "engine/group/member.hpp"

#include <cassert>

#include "engine/group/codec.hpp"

namespace systole::group {
namespace {

std::uint64_t compute_digest(const std::vector<std::string>& names, std::string text = {}) {
    for (const auto& name : names) text += '\n' + name;
    return compute_checksum(text);
}

}  // namespace

member::member(std::vector<std::string> names, quorum_config config, const recovered_state& recovered,
               random_generator random, instant now)
    : names_{std::move(names)},
      config_{config},
      random_{std::move(random)},
      member_list_digest_{compute_digest(names_)},
      owner_digest_{compute_digest(names_, names_[config.self_index])},
      state_{recovered.record ? recovered.record->state : member_state{}},
      votes_{config},
      consensus_{config, state_.next_estimate},
      round_timer_{config.member_count, now},
      remote_members_(config.member_count, remote_member{channel{run_id{random_() | 1}}}),
      timer_round_{state_.next_estimate.round},
      next_keepalive_time_{now} {
    assert(config.is_valid() && names_.size() == config.member_count && std::ranges::is_sorted(names_));
    state_.next_estimate = {};
    ++state_.start_count;
    if (recovered.record) votes_.apply_change(recovered.record->failed_peers);
    set_own_verdicts({});

    if (!recovered.error.empty()) state_error_ = role::damaged;
    if (recovered.record && recovered.record->owner_digest != owner_digest_)
        state_error_ = role::foreign_state;
    if (state_error_) {
        state_.id = state_id::none;
    } else if (!recovered.record) {
        state_.id = state_id{random_() | 1};
    }
}

// Membership and leadership.

member_state member::get_state() const {
    member_state result = state_;
    result.next_estimate = consensus_.get_own_estimate();
    return result;
}

const member_state& member::get_member_state(member_index member_id) const noexcept {
    return member_id == config_.self_index ? state_ : remote_members_[member_id].state;
}

bool member::is_voter(member_index member_id) const noexcept {
    return state_.is_voter_in(state_.view.voters, config_.self_index) &&
           get_member_state(member_id).is_voter_in(state_.view.voters, member_id);
}

bool member::is_unjoined(member_index member_id) const noexcept {
    const member_state& state = get_member_state(member_id);
    return state.id != state_id::none && !state.is_voter_in(state.view.voters, member_id);
}

// A member accepts only a view in which it is a voter. Groups that bootstrapped separately share no state id,
// so they never accept each other's views.
bool member::is_ahead(member_index member_id) const noexcept {
    const view_header& remote_view = get_member_state(member_id).view;
    return state_.is_voter_in(remote_view.voters, config_.self_index) &&
           (is_unjoined(config_.self_index) || remote_view.epoch > get_epoch());
}

bool member::is_behind(member_index member_id) const noexcept {
    return is_voter(member_id) &&
           (is_unjoined(member_id) || get_member_state(member_id).view.epoch < get_epoch());
}

member_set member::get_connected_voters() const noexcept {
    return connected_members_ & member_set::from_predicate(config_.member_count, [&](member_index member_id) {
               return is_voter(member_id);
           });
}

role member::get_role() const noexcept {
    if (state_error_) return *state_error_;
    if (state_.is_awaiting_readmission) return role::awaiting_readmission;
    const bool is_local_voter = is_voter(config_.self_index);
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id) {
        const member_state& remote = get_member_state(member_id);
        if (!remote.is_voter_in(remote.view.voters, member_id) ||
            state_.is_voter_in(remote.view.voters, config_.self_index))
            continue;
        // The remote view excludes this member. With a connected quorum, only a voter's view is believed.
        const bool is_credible = is_voter(member_id) || get_connected_voters().size() < config_.quorum_size;
        if (!is_local_voter || (is_credible && remote.view.epoch > get_epoch())) return role::excluded;
    }
    return is_local_voter ? role::voting : role::bootstrapping;
}

// With a quorum, the leader is the coordinator, which changes only when a quorum nacks it. Without one,
// rounds cannot advance, so the leader is the connected voter with the lowest `start_count`.
std::optional<member_index> member::get_leader() const noexcept {
    const member_set candidates = get_connected_voters();
    if (candidates.size() >= config_.quorum_size) return consensus_.get_coordinator();
    std::optional<member_index> best_candidate;
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id)
        if (candidates.contains(member_id) &&
            (!best_candidate ||
             get_member_state(member_id).start_count < get_member_state(*best_candidate).start_count))
            best_candidate = member_id;
    return best_candidate;
}

instant member::get_lease_deadline() const noexcept {
    if (!is_voter(config_.self_index) || is_provisional_) return instant::min();
    std::array<instant, max_members> confirmation_times;
    confirmation_times.fill(instant::min());
    std::ranges::transform(remote_members_, confirmation_times.begin(), &remote_member::confirmation_time);
    std::ranges::sort(confirmation_times, std::greater{});
    return confirmation_times[config_.quorum_size - 1] + lease_duration;
}

// Bootstrap and readmission.

voter_set member::get_unjoined_members() const noexcept {
    voter_set ids{};
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id)
        if (connected_members_.contains(member_id) && is_unjoined(member_id))
            ids[member_id] = get_member_state(member_id).id;
    return ids;
}

// It is not enough that all members reported empty state: one may since have bootstrapped with another that
// then lost its state. So each member must have been unjoined while it saw exactly the same state ids.
void member::try_bootstrap() {
    view_header initial_view{.voters = get_unjoined_members()};
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id) {
        if (initial_view.voters[member_id] == state_id::none) return;
        if (member_id != config_.self_index &&
            remote_members_[member_id].unjoined_members != initial_view.voters)
            return;
        initial_view.epoch = std::max(initial_view.epoch, get_member_state(member_id).epoch_floor + 1);
    }
    install_view(initial_view, votes_.compute_change_to({}), instant::min());
}

bool member::request_readmission(std::optional<epoch_number> min_epoch_exclusive) {
    if (get_role() == role::voting && !min_epoch_exclusive) return false;
    state_error_.reset();
    state_.id = state_id{random_() | 1};
    state_.is_awaiting_readmission = true;
    // A member outside the new group may have decided, and published, a proposal that was adopted here.
    const epoch_number max_epoch = get_epoch() + (consensus_.get_own_estimate().adopted_round != 0 ? 1 : 0);
    state_.epoch_floor = std::max({state_.epoch_floor, max_epoch, min_epoch_exclusive.value_or(0)});
    state_.view.voters = {};
    consensus_ = {config_, {.round = get_round()}};
    for (remote_member& remote : remote_members_) remote.confirmation_time = instant::min();
    return true;
}

// Each epoch is a separate consensus instance among the voters of the previous view. So a readmitted member
// votes only in instances in which it cannot have forgotten an adopted proposal.
voter_set member::compute_next_voters() const noexcept {
    voter_set voters = state_.view.voters;
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id)
        if (connected_members_.contains(member_id) && is_unjoined(member_id) &&
            get_member_state(member_id).is_awaiting_readmission)
            voters[member_id] = get_member_state(member_id).id;
    return voters;
}

// Consensus on views.

void member::set_own_verdicts(const name_list& own_verdicts) {
    votes_.set_own_verdicts(own_verdicts);
    votes_.set_own_verdicts({names_[config_.self_index], verdict::alive});
}

void member::receive(member_index from, message received, instant now) {
    assert(from < config_.member_count);
    mismatched_members_.set(from, received.member_list_digest != member_list_digest_);
    remote_member& sender = remote_members_[from];
    if (received.member_list_digest != member_list_digest_ ||
        !sender.connection.accept_header(received.header, now))
        return;

    if (received.header.is_snapshot) votes_.clear_votes(from);
    votes_.record_votes(from, received.votes);

    // A value is sent only once. It stays valid while the sender's view and `adopted_round` are unchanged.
    estimate<proposal>& next_estimate = received.state.next_estimate;
    if (!next_estimate.value && received.state.view == sender.state.view &&
        next_estimate.adopted_round == sender.state.next_estimate.adopted_round)
        next_estimate.value = sender.state.next_estimate.value;
    sender.state = std::move(received.state);
    sender.unjoined_members = received.unjoined_members;

    if (received.failed_peers && is_ahead(from))
        install_view(sender.state.view, votes_.compute_change_to(*received.failed_peers), now);
    process_estimate(from);
    apply_decisions(now);
}

void member::process_estimate(member_index from) {
    const member_state& remote = remote_members_[from].state;
    if (from != config_.self_index && is_voter(from) && !is_unjoined(from) &&
        remote.view.epoch == get_epoch())
        consensus_.receive(from, remote.next_estimate);
}

void member::install_view(view_header view, const name_list& failed_set_change, instant now) {
    state_.view = view;
    state_.is_awaiting_readmission = false;
    is_provisional_ = view.decision_round == 0;
    votes_.apply_change(failed_set_change);
    unstored_changes_.append(failed_set_change);
    last_decision_time_ = now;
    round_timer_.handle_decision();
    consensus_ = {config_, {.round = get_round()}};
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id)
        process_estimate(member_id);
}

// Installs every known decision, and records which members confirm the resulting view.
void member::apply_decisions(instant now) {
    const auto find_decision_round = [&]() -> round_number {
        if (consensus_.is_decided()) return consensus_.get_own_estimate().adopted_round;
        for (member_index member_id = 0; member_id < config_.member_count; ++member_id) {
            const view_header& remote_view = get_member_state(member_id).view;
            if (is_ahead(member_id) && remote_view.epoch == get_epoch() + 1 &&
                consensus_.has_decision_of_round(remote_view.decision_round))
                return remote_view.decision_round;
        }
        return 0;
    };
    while (const round_number decision_round = find_decision_round()) {
        const proposal decision = consensus_.get_own_estimate().value;
        assert(decision !=
               nullptr);  // `consensus` never adopts a null value, and the codec rejects a stored one
        install_view({get_epoch() + 1, decision_round, decision->voters}, decision->peers, now);
    }

    // A voter confirms the view if it has adopted nothing later. A later view needs a quorum that adopted it,
    // and that quorum intersects every quorum of confirmations.
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id) {
        remote_member& remote = remote_members_[member_id];
        const bool is_self = member_id == config_.self_index;
        const bool has_adopted =
            (is_self ? consensus_.get_own_estimate() : remote.state.next_estimate).adopted_round != 0;
        if (is_voter(member_id) &&
            get_member_state(member_id).view.epoch + (has_adopted ? 1 : 0) <= get_epoch())
            remote.confirmation_time = is_self ? now : remote.connection.get_last_echo_time();
    }
}

// A proposal that only a minority adopted also counts as work. If it is obsolete, a view with an empty change
// supersedes it, so that it cannot be decided long after its votes were withdrawn.
bool member::has_pending_work() const noexcept {
    const auto adopting_members =
        member_set::from_predicate(config_.member_count, [&](member_index member_id) {
            return remote_members_[member_id].state.view.epoch == get_epoch() &&
                   remote_members_[member_id].state.next_estimate.adopted_round != 0;
        });
    return votes_.has_pending_change() || consensus_.get_own_estimate().adopted_round != 0 ||
           !(adopting_members & get_connected_voters()).empty() ||
           compute_next_voters() != state_.view.voters;
}

instant member::get_batch_deadline() const noexcept {
    return std::min(last_pending_change_time_ + batch_idle_timeout, last_decision_time_ + max_batch_delay);
}

void member::run_round(instant now) {
    assert(is_voter(config_.self_index));
    const member_set voters = get_connected_voters();
    for (member_index member_id = 0; member_id < config_.member_count; ++member_id)
        if (!voters.contains(member_id)) consensus_.set_nack(member_id, false);
    do {
        if (std::exchange(timer_round_, get_round()) != get_round()) round_timer_.handle_round_start(now);
        const member_index coordinator = consensus_.get_coordinator();
        const verdict coordinator_verdict = votes_.get_own_verdict(names_[coordinator]);
        const bool is_suspected =
            coordinator_verdict == verdict::suspect || coordinator_verdict == verdict::left;
        const bool is_expired = round_timer_.check_expiry(is_suspected, has_pending_work(), now);
        consensus_.set_nack(config_.self_index, is_expired || !voters.contains(coordinator));
    } while (consensus_.try_advance_round());

    if (votes_.take_new_pending_flag()) last_pending_change_time_ = now;
    consensus_.try_propose([&]() -> std::optional<proposal> {
        if (now < get_batch_deadline() || !has_pending_work()) return std::nullopt;
        return std::make_shared<const view_change>(
            view_change{compute_next_voters(), votes_.make_pending_change()});
    });
    apply_decisions(now);
}

member::output member::step(instant now) {
    connected_members_ = member_set::from_predicate(config_.member_count, [&](member_index member_id) {
        return member_id == config_.self_index ||
               now < remote_members_[member_id].connection.get_last_echo_time() + lease_duration;
    });
    if (is_unjoined(config_.self_index)) try_bootstrap();
    votes_.set_voters(get_connected_voters());
    if (is_voter(config_.self_index)) run_round(now);
    is_provisional_ &= votes_.has_pending_change() || get_connected_voters().size() < config_.quorum_size;

    output out;
    const member_state current_state = get_state();
    member_state durable_state = current_state;
    durable_state.next_estimate.has_nack = false;  // a nack needs no durability
    if (!state_error_ && durable_state != stored_state_) {
        out.record_to_store = {owner_digest_, durable_state, std::exchange(unstored_changes_, {})};
        stored_state_ = std::move(durable_state);
    }
    send_state(out, current_state, now);
    out.next_step_time = get_batch_deadline() > now ? std::min(get_batch_deadline(), next_keepalive_time_)
                                                    : next_keepalive_time_;
    return out;
}

void member::send_state(output& out, const member_state& current_state, instant now) {
    const bool is_keepalive_due = now >= next_keepalive_time_;
    if (is_keepalive_due) next_keepalive_time_ = now + keepalive_interval;

    message update{.member_list_digest = member_list_digest_,
                   .state = current_state,
                   .unjoined_members = get_unjoined_members()};
    update.votes = votes_.take_changed_votes();
    const bool has_changed = current_state != last_sent_state_ ||
                             update.unjoined_members != last_sent_unjoined_members_ || !update.votes.empty();
    const bool has_new_value =
        current_state.next_estimate.value != last_sent_state_.next_estimate.value ||
        current_state.next_estimate.round != last_sent_state_.next_estimate.round ||
        current_state.next_estimate.adopted_round != last_sent_state_.next_estimate.adopted_round;
    last_sent_state_ = current_state;
    last_sent_unjoined_members_ = update.unjoined_members;

    for (member_index to = 0; to < config_.member_count; ++to) {
        channel& connection = remote_members_[to].connection;
        if (to == config_.self_index || !(is_keepalive_due || has_changed || connection.is_reply_pending()))
            continue;
        // Briefly lagging by one view is normal, so only a keepalive requests the snapshot to catch up.
        update.header = connection.make_next_header(is_keepalive_due && is_ahead(to), now);
        const bool should_send_value =
            (has_new_value || update.header.is_snapshot) && consensus_.is_value_needed_by(to);
        update.state.next_estimate.value = should_send_value ? current_state.next_estimate.value : nullptr;
        if (!update.header.is_snapshot) {
            out.messages_to_send.emplace_back(to, encode(update));
            continue;
        }
        message snapshot{update.header, member_list_digest_, update.state, update.unjoined_members,
                         votes_.get_all_votes()};
        if (is_behind(to)) snapshot.failed_peers = votes_.get_failed_peers();
        out.messages_to_send.emplace_back(to, encode(snapshot));
    }
}

}  // namespace systole::group
