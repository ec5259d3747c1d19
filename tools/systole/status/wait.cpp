#include "tools/systole/status/wait.hpp"

#include <fmt/core.h>

#include <thread>

#include "client/event_stream.hpp"
#include "engine/shm/name_index.hpp"
#include "tools/systole/json_line.hpp"

namespace systole {
namespace {

/// No event announces a new node, a new peer, or an `unknown` that the reader derives, so those need polling.
constexpr duration poll_interval = 20ms;

std::optional<client::event_stream> open_event_stream(const std::string& node, std::string& error_message) {
    try {
        return client::event_stream{client::attachment{node}};
    } catch (const client::client_error& failure) {
        if (failure.error != ENOENT) throw;
        error_message = failure.what();
        return std::nullopt;
    }
}

std::optional<peer_state> read_peer_state(const shm::segment& segment, const std::string& peer) {
    const auto match = find_peer(segment, peer);
    if (!match) return std::nullopt;
    const client::reading reading = client::read_peer(segment, match->slot, monotonic_now());
    return reading.generation == match->label.generation ? reading.state : peer_state::unknown;
}

}  // namespace

bool wait_for_state(const std::string& node, const std::string& peer,
                    const std::vector<peer_state>& expected_states, std::optional<duration> timeout,
                    bool is_json_output) {
    const instant deadline = timeout ? monotonic_now() + *timeout : instant::max();
    const auto is_expected_state = [&](std::optional<peer_state> state) {
        return std::ranges::count(expected_states, state) > 0;
    };
    std::optional<client::event_stream> stream;
    std::optional<peer_state> state;
    std::string error_message;
    for (;;) {
        if (!stream) stream = open_event_stream(node, error_message);
        if (stream) state = read_peer_state(stream->get_attachment().get_segment(), peer);
        const instant now = monotonic_now();
        if (is_expected_state(state) || now >= deadline) break;
        const instant poll_deadline = std::min(deadline, now + poll_interval);
        if (!stream) std::this_thread::sleep_until(poll_deadline);
        // Events also reveal a state that begins and ends between two polls.
        for (client::event event; stream && !is_expected_state(state) && monotonic_now() < poll_deadline &&
                                  stream->wait(event, poll_deadline);) {
            if (stream->get_peer_name(event).view() == peer && event.reason != state_reason::removed)
                state = event.to;
        }
        if (is_expected_state(state)) break;
    }
    if (is_json_output)
        print_json_line({{"peer", peer},
                         {"state", state ? json(get_name(*state)) : json()},
                         {"reached", is_expected_state(state)}});
    if (is_expected_state(state)) return true;
    if (stream) {
        error_message = state ? fmt::format("{} is {}", peer, get_name(*state))
                              : fmt::format("node \"{}\" watches no peer named \"{}\"",
                                            stream->get_attachment().get_node_name(), peer);
    }
    fmt::print(stderr, "systole: timed out; {}\n", error_message);
    return false;
}

}  // namespace systole
