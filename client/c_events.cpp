#include <cassert>

#include "client/c_boundary.hpp"
#include "client/event_notifier.hpp"

using namespace systole;
using namespace systole::client;

struct systole_follower {
    event_stream stream;
    std::unique_ptr<event_notifier> notifier;
};

namespace {

bool read_next_event(systole_follower& follower, event& peer_event, duration timeout) {
    event_stream& stream = follower.stream;
    if (timeout != 0ns) return stream.wait(peer_event, compute_deadline(timeout));
    if (!follower.notifier) return stream.poll(peer_event);
    wait_condition condition;
    if (stream.poll_before_wait(peer_event, condition)) return true;
    follower.notifier->arm(stream.get_attachment(), condition);
    return false;
}

systole_event_kind get_event_kind(const event& peer_event) noexcept {
    if (peer_event.threshold > 0)
        return peer_event.is_recovery ? SYSTOLE_EVENT_RECOVERED : SYSTOLE_EVENT_CROSSED;
    return peer_event.is_lapped ? SYSTOLE_EVENT_LAPPED : SYSTOLE_EVENT_TRANSITION;
}

}  // namespace

int systole_follow(systole_node* node, systole_follower** follower) {
    return catch_exceptions([&] {
        systole_engine_state(node);  // reattaches if the engine has restarted
        *follower = new systole_follower{event_stream{node->mapping}};
        return 0;
    });
}

void systole_unfollow(systole_follower* follower) { delete follower; }

int systole_set_thresholds(systole_follower* follower, const double* thresholds, size_t count) {
    assert(thresholds != nullptr || count == 0);
    return catch_exceptions([&] {
        follower->stream.set_thresholds({thresholds, count});
        if (follower->notifier) follower->notifier->arm(follower->stream.get_attachment(), {});
        return 0;
    });
}

int systole_follower_fd(systole_follower* follower) {
    return catch_exceptions([&] {
        if (!follower->notifier) follower->notifier = std::make_unique<event_notifier>();
        return follower->notifier->get_descriptor();
    });
}

int systole_next_event(systole_follower* follower, systole_event* out, int64_t timeout_ns) {
    return catch_exceptions([&] {
        event peer_event;
        if (!read_next_event(*follower, peer_event, duration{timeout_ns})) return 0;
        const event_stream& stream = follower->stream;
        out->kind = get_event_kind(peer_event);
        out->from = static_cast<systole_state>(peer_event.from);
        out->to = static_cast<systole_state>(peer_event.to);
        out->reason = static_cast<systole_reason>(peer_event.reason);
        out->time_ns = to_nanoseconds(peer_event.is_lapped ? monotonic_now() : peer_event.time);
        out->threshold = peer_event.threshold;
        out->level = peer_event.level;
        fill_handle(out->peer, stream.get_attachment(), peer_event.slot, peer_event.generation,
                    stream.get_peer_name(peer_event));
        return 1;
    });
}
