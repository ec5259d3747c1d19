#include "tools/systoled/group/node.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <cassert>
#include <thread>

#include "engine/group/codec.hpp"

namespace systole {

group_node::group_node(const group_settings& settings, const shared_keys& keys,
                       net::endpoint heartbeat_endpoint, shm::view_table_writer& view_writer,
                       handlers callbacks)
    : settings_{settings},
      view_writer_{&view_writer},
      callbacks_{std::move(callbacks)},
      store_{settings.state_dir},
      recovered_state_{store_.load_state()},
      member_{settings.names,
              {settings.self_index, settings.names.size()},
              recovered_state_,
              [random = net::random_stream::from_system()]() mutable { return random.next(); },
              monotonic_now()},
      links_{settings,
             keys,
             heartbeat_endpoint,
             {callbacks_.on_heartbeat_endpoint, [this](group::member_index from, std::string_view bytes) {
                  member_.receive(from, group::decode_message(bytes), monotonic_now());
              }}} {
    recovered_state_.record.reset();
    step();
}

void group_node::submit_verdicts(const group::name_list& verdicts) {
    {
        const std::lock_guard guard{verdicts_mutex_};
        pending_verdicts_.append(verdicts);
    }
    links_.wake();
}

// A full or failing disk must not stop the daemon's heartbeats. The member sends nothing while it retries,
// which the group tolerates. Before run() the error is thrown instead, so that start-up fails visibly.
void group_node::retry_on_io_error(const auto& action) {
    for (;;) {
        try {
            return action();
        } catch (const std::system_error& error) {
            if (!stop_token_.stop_possible() || stop_token_.stop_requested()) throw;
            set_diagnostic(fmt::format("not voting while retrying after an I/O error: {}", error.what()));
            std::this_thread::sleep_for(group::keepalive_interval);
        }
    }
}

void group_node::run(const std::stop_token& stop_token) {
    assert(stop_token.stop_possible());
    stop_token_ = stop_token;
    const std::stop_callback wake_on_stop{stop_token, [this] { links_.wake(); }};
    try {
        while (!stop_token.stop_requested()) {
            links_.wait_until(next_step_time_);
            step();
        }
    } catch (const std::exception& error) {
        set_diagnostic(fmt::format("the group member stopped after an error: {}", error.what()));
    }
}

void group_node::step() {
    std::unique_lock guard{verdicts_mutex_};
    const group::name_list verdicts = std::exchange(pending_verdicts_, {});
    guard.unlock();
    if (!verdicts.empty()) member_.set_own_verdicts(verdicts);

    const instant now = monotonic_now();
    const bool is_poll_due = now >= next_poll_time_;
    if (is_poll_due) {
        next_poll_time_ = now + group::keepalive_interval / 2;
        if (const auto request = store_.take_request();
            request && !member_.request_readmission(request->refound_above))
            spdlog::warn("group: ignored a readmission request: this member is already a voter");
    }

    auto [changes, messages, next_step_time] = member_.step(now);
    next_step_time_ = next_step_time;
    if (changes) retry_on_io_error([&, &changes = changes] { store_.save_state(member_, *changes); });
    for (auto& [to, bytes] : messages) links_.send(to, std::move(bytes));
    publish_view();
    if (is_poll_due || !diagnostic_.empty()) set_diagnostic(format_diagnostic(now));
}

void group_node::publish_view() {
    member_.drain_changes(
        [&](std::string_view peer, group::peer_status peer_status, std::uint32_t& position) {
            if (position == 0) retry_on_io_error([&] { position = view_writer_->find_or_add_entry(peer); });
            view_writer_->set_verdict(position, peer_status.suspecting_count, peer_status.is_failed);
        },
        [&](std::string_view peer, std::uint32_t position) { view_writer_->prefetch(peer, position); });

    const shm::group_summary previous_summary = summary_;
    const instant now = monotonic_now();
    const auto leader = member_.get_leader();
    summary_ = {.epoch = member_.get_epoch(),
                .expiry_time = member_.get_lease_deadline(),
                .member_count = static_cast<std::uint32_t>(settings_.names.size()),
                .voter_count = member_.get_role() == group::role::voting,
                .leader = shm::name_text::from_string(leader ? settings_.names[*leader] : "")};
    const bool has_new_view = view_writer_->publish_summary(summary_, now);
    const bool has_new_leader = summary_.leader.view() != previous_summary.leader.view();
    const bool is_lease_restored = previous_summary.expiry_time <= now && summary_.expiry_time > now;
    if (has_new_view || has_new_leader || is_lease_restored) callbacks_.on_view_changed();
    if (has_new_leader && leader) spdlog::info("group: the leader is {}", summary_.leader.view());
}

std::string group_node::format_diagnostic(instant now) const {
    if (member_.get_role() == group::role::voting && member_.get_lease_deadline() > now) return {};

    std::vector<std::string> missing_members;
    for (group::member_index index = 0; index < settings_.names.size(); ++index) {
        if (member_.get_connected_voters().contains(index) || index == settings_.self_index) continue;
        if (member_.get_mismatched_members().contains(index)) {
            missing_members.push_back(settings_.names[index] + " (it has another member list)");
        } else if (!member_.get_connected_members().contains(index)) {
            missing_members.push_back(settings_.names[index]);
        } else if (member_.get_role() == group::role::voting) {
            missing_members.push_back(settings_.names[index] + " (it awaits readmission)");
        }
    }
    const std::string missing_suffix =
        missing_members.empty() ? "" : fmt::format("; missing {}", fmt::join(missing_members, ", "));
    const std::string readmit_hint = fmt::format("run `systole readmit {}`", settings_.state_dir.string());
    switch (member_.get_role()) {
        case group::role::voting: return "no majority confirms the view" + missing_suffix;
        case group::role::bootstrapping:
            return fmt::format("group bootstrap needs all {} members connected with an empty state_dir{}",
                               settings_.names.size(), missing_suffix);
        case group::role::excluded:
            return "not voting: this member's state was lost or replaced; " + readmit_hint;
        case group::role::damaged:
            return fmt::format("not voting: the state file is damaged ({}); {}", recovered_state_.error,
                               readmit_hint);
        case group::role::foreign_state:
            return "not voting: the state file belongs to another member or member list; restore the list, "
                   "or " +
                   readmit_hint;
        case group::role::awaiting_readmission:
            return "waiting to be readmitted by a majority, or for all members to bootstrap the group again" +
                   missing_suffix;
    }
    return {};
}

void group_node::set_diagnostic(std::string diagnostic) {
    if (diagnostic == diagnostic_) return;
    diagnostic_ = std::move(diagnostic);
    view_writer_->set_diagnostic(diagnostic_);
    diagnostic_.empty() ? spdlog::info("group: voting, at epoch {}", summary_.epoch)
                        : spdlog::warn("group: {}", diagnostic_);
}

}  // namespace systole
