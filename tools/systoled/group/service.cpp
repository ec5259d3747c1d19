#include "tools/systoled/group/service.hpp"

#include <spdlog/spdlog.h>

#include <cassert>

#include "client/event_stream.hpp"
#include "engine/shm/doorbell.hpp"
#include "engine/shm/name_index.hpp"
#include "tools/systoled/group/verdict_feed.hpp"
#include "tools/systoled/peers/peer_sources.hpp"

namespace systole {

group_service::group_service(const config& settings, const shm::segment_file& file)
    : settings_{*settings.group},

      keys_{settings.keys},
      segment_{file.get_segment()},
      view_writer_{file.get_descriptor(), segment_.geometry},
      heartbeat_endpoints_(settings_.names.size()),
      member_{settings_,
              keys_,
              settings.io.listen,
              view_writer_,
              {[this](group::member_index index, net::endpoint heartbeat_endpoint) {
                   const std::lock_guard guard{heartbeat_endpoints_mutex_};
                   heartbeat_endpoints_[index] = heartbeat_endpoint;
               },
               [this] { shm::ring_doorbell(*segment_.header); }}} {
    // Before bootstrap (epoch 0), an absent member may not have been started yet, so it has no deadline.
    if (view_writer_.get_table().summary.get()->epoch != 0)
        connect_deadline_ = monotonic_now() + 2 * group::lease_duration;
}

void group_service::start() {
    assert(!member_thread_.joinable());
    client::event_stream events{client::attachment{settings_.names[settings_.self_index]},
                                client::follower::start_mode::from_unknown};
    member_thread_ = std::jthread{[this](const std::stop_token& stop_token) { member_.run(stop_token); }};
    follower_thread_ =
        std::jthread{[this, events = std::move(events)](const std::stop_token& stop_token) mutable {
            verdict_feed feed{segment_};
            for (client::event event; !stop_token.stop_requested();) {
                if (!events.wait(event, monotonic_now() + group::keepalive_interval)) continue;
                // Submit all ready events as one batch, bounded in case they arrive continuously.
                std::size_t remaining_count = segment_.geometry.get_slot_count();
                do feed.process_event(event);
                while (--remaining_count > 0 && events.poll(event));
                if (const auto changes = feed.take_changes(); !changes.empty())
                    member_.submit_verdicts(changes);
            }
        }};
}

void group_service::watch_members(peer_sources& peers) {
    const auto endpoints = [&] {
        const std::lock_guard guard{heartbeat_endpoints_mutex_};
        return heartbeat_endpoints_;
    }();
    const bool has_timed_out = monotonic_now() >= connect_deadline_;
    if (has_timed_out) connect_deadline_ = instant::max();

    for (group::member_index index = 0; index < endpoints.size(); ++index) {
        if (index == settings_.self_index) continue;
        const std::string& name = settings_.names[index];
        if (endpoints[index]) {
            peers.watch_member(name, *endpoints[index]);
        } else if (has_timed_out && !find_peer(segment_, name)) {
            // The member is treated like a peer that never responds, until the engine has a verdict on it.
            member_.submit_verdicts({name, group::verdict::suspect});
        }
    }
}

}  // namespace systole
