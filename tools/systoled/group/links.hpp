#pragma once

#include <functional>
#include <memory>

#include "engine/time/time.hpp"
#include "tools/systoled/group/settings.hpp"
#include "tools/systoled/shared_keys.hpp"

namespace systole {

/// Maintains an authenticated TCP connection to each other group member.
///
/// Of each pair, the member with the lower index connects, and reconnects after any failure. Both ends send a
/// hello message, and each direction's frame authenticator is derived from the two hellos and a cluster key.
/// The first frame carries the sender's heartbeat endpoint, and later frames carry group messages.
///
/// A link is closed on an authentication error, a handshake or idle timeout, the retirement of a key, or a
/// newer link from the same member. Its queued messages are then lost, which the group protocol tolerates.
///
/// All functions but wake() are for one thread. I/O progresses, and handlers run, inside wait_until().
class group_links {
public:
    struct handlers {
        /// A link has been authenticated. The endpoint is where that member serves heartbeats.
        std::function<void(group::member_index, net::endpoint)> on_connected;
        /// The payload is valid only during the call. An exception closes the link.
        std::function<void(group::member_index, std::string_view)> on_message;
    };

    /// `keys` must outlive this object. `heartbeat_endpoint` is announced to the other members. Throws
    /// std::runtime_error if it cannot listen on this node's address in `group`.
    group_links(const group_settings& group, const shared_keys& keys, net::endpoint heartbeat_endpoint,
                handlers callbacks);
    ~group_links();

    /// Queues `message` for member `to`, or drops it if the link is down.
    void send(group::member_index to, std::string message);

    /// Blocks until `deadline` or the first event, and then runs the handlers that are ready.
    void wait_until(instant deadline);

    /// Interrupts the current or next wait_until(). Thread-safe.
    void wake();

private:
    class transport;
    std::unique_ptr<transport> transport_;
};

}  // namespace systole
