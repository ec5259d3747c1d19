#pragma once

#include <cstddef>

#include "engine/shm/layout.hpp"

// Messages from clients to the local daemon. Each request gets one local_reply. The daemon does not trust
// them, so every bit pattern must be a valid object.
namespace systole::shm {

inline constexpr std::uint32_t local_version = 1;

/// The `kind` arguments of get_auxiliary_path() for a node's sockets.
inline constexpr std::string_view services_socket = "services";
inline constexpr std::string_view control_socket = "control";

/// Registers a service. It carries two descriptors: a sealed memfd that holds a `service_page`, and a pidfd.
/// The connection stays open afterwards.
struct service_request {
    std::uint32_t version = local_version;
    /// Nonzero if the client registers a child process and will report its exit.
    std::uint32_t is_wrapper = 0;
    name_text name;
};

static_assert(sizeof(service_request) == 88 && offsetof(service_request, is_wrapper) == 4 &&
              offsetof(service_request, name) == 8);

/// A command on the control socket.
struct peer_request {
    enum class action : std::uint32_t { add, remove, reload };

    std::uint32_t version = local_version;
    action type = action::add;
    duration interval{};  ///< zero for the default
    name_text name;
    fixed_text<272> address;
    fixed_text<256> detector;  ///< empty for the default
    std::uint32_t watches_services = 0;
    std::uint32_t protocol = 0;  ///< a `net::protocol_id`
};

static_assert(sizeof(peer_request) == 632 && offsetof(peer_request, type) == 4 &&
              offsetof(peer_request, interval) == 8 && offsetof(peer_request, name) == 16 &&
              offsetof(peer_request, address) == 96 && offsetof(peer_request, detector) == 368 &&
              offsetof(peer_request, watches_services) == 624);

struct local_reply {
    std::int32_t error = 0;  ///< an errno value, or 0 for success
    fixed_text<508> message;
};

static_assert(sizeof(local_reply) == 512 && offsetof(local_reply, message) == 4);

}  // namespace systole::shm
