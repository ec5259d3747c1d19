#pragma once

#include "client/attachment.hpp"
#include "engine/shm/local_messages.hpp"

// Builds the requests for live peer changes. A text that does not fit its field throws `client_error` with
// EINVAL; the daemon validates everything else.
namespace systole::client {

template <std::size_t Size>
void set_text_field(shm::fixed_text<Size>& field, std::string_view text,
                    const std::string& field_description) {
    if (text.size() >= Size)
        throw client_error{EINVAL, field_description + " has " + std::to_string(text.size()) +
                                       " characters; the maximum is " + std::to_string(Size - 1)};
    field = shm::fixed_text<Size>::from_string(text);
}

inline shm::peer_request make_add_request(std::string_view name, std::string_view address, duration interval,
                                          std::string_view detector, bool should_watch_services,
                                          net::protocol_id protocol = {}) {
    shm::peer_request request{.interval = interval,
                              .watches_services = should_watch_services,
                              .protocol = static_cast<std::uint32_t>(protocol)};
    set_text_field(request.name, name, "the peer name");
    set_text_field(request.address, address, "the address");
    set_text_field(request.detector, detector, "the detector spec");
    return request;
}

inline shm::peer_request make_remove_request(std::string_view name) {
    shm::peer_request request{.type = shm::peer_request::action::remove};
    set_text_field(request.name, name, "the peer name");
    return request;
}

}  // namespace systole::client
