#pragma once

#include <systole/systole.h>

#include <optional>

#include "client/daemon_connection.hpp"

// Definitions shared by the files that implement the C ABI.

struct systole_node {
    systole::client::attachment mapping;
    std::string failed_names;  ///< the last result of systole_read_failed
    std::optional<systole::client::daemon_connection> control_connection;
};

// The public structs have no size field, so their sizes are part of the ABI.
static_assert(sizeof(systole_peer) == 96 && sizeof(systole_reading) == 56 && sizeof(systole_event) == 136);
static_assert(sizeof(systole_peer_options) == 24 && sizeof(systole_peer_info) == 80);
static_assert(sizeof(systole_service) == 8 && sizeof(systole_view) == 112 &&
              sizeof(systole_group_verdict) == 8);

namespace systole::client {

/// Stores `message` for this thread's systole_error() and returns `-error`.
int set_last_error(int error, const char* message) noexcept;

/// Returns `action()`, or a negative errno value if it throws. Exceptions must not propagate into C.
int catch_exceptions(const auto& action) noexcept {
    try {
        return action();
    } catch (const client_error& exception) {
        return set_last_error(exception.error, exception.what());
    } catch (const std::system_error& exception) {
        return set_last_error(exception.code().value(), exception.what());
    } catch (const std::bad_alloc&) {
        return set_last_error(ENOMEM, "out of memory");
    } catch (const std::exception& exception) {
        return set_last_error(ENOMEM, exception.what());
    }
}

/// Returns the current time plus `timeout`, or `instant::max()` if `timeout` is negative or would overflow.
inline instant compute_deadline(duration timeout) noexcept {
    const instant now = monotonic_now();
    return timeout < 0ns || timeout > instant::max() - now ? instant::max() : now + timeout;
}

inline void fill_handle(systole_peer& peer, const attachment& node, shm::slot_id slot,
                        std::uint32_t generation, const shm::name_text& name) noexcept {
    static_assert(sizeof peer.name == sizeof name);
    std::memcpy(peer.name, &name, sizeof name);
    peer.name[sizeof name - 1] = '\0';
    peer.run = node.get_run_id();
    peer.slot = static_cast<std::uint32_t>(slot);
    peer.generation = generation;
}

}  // namespace systole::client
