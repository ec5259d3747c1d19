#include "tools/systole/trace/record.hpp"

#include <fmt/core.h>
#include <poll.h>

#include "client/attachment.hpp"
#include "client/reading.hpp"
#include "engine/os/signals.hpp"
#include "engine/shm/location.hpp"
#include "engine/shm/name_index.hpp"
#include "engine/shm/tap_request.hpp"
#include "tools/systole/trace/formats.hpp"
#include "tools/systole/trace/recorder.hpp"

namespace systole::trace {
namespace {

/// Requests the arrivals of `peers`, or of all if empty. The request lasts until the returned descriptor is
/// closed.
os::descriptor open_arrival_tap(const client::attachment& node, const std::vector<std::string>& peers) {
    const std::string path = shm::get_segment_path(node.get_node_name());
    os::descriptor segment_fd{
        os::check_syscall(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC), "cannot open " + path)};
    const bool should_tap_all = peers.empty() || peers.size() > shm::max_tap_requests;
    if (should_tap_all)
        request_arrivals(segment_fd, shm::slot_id{0}, node.get_segment().geometry.get_slot_count());
    for (const std::string& name : peers) {
        const auto match = find_peer(node.get_segment(), name);
        if (!match)
            throw std::runtime_error{
                fmt::format("node {} has no peer named {}", node.get_node_name(), quote_text(name))};
        if (!should_tap_all) request_arrivals(segment_fd, match->slot, 1);
    }
    return segment_fd;
}

/// A stale engine has stopped only if its process has exited: a frozen one may resume, and recording
/// continues.
bool has_stopped(const client::attachment& node) {
    const client::engine_state state = client::get_engine_state(node.get_segment(), monotonic_now());
    if (state != client::engine_state::stale) return state == client::engine_state::stopped;
    return ::kill(node.get_segment().header->pid, 0) < 0 && errno == ESRCH;
}

}  // namespace

void record_arrivals(const std::string& node_name, const record_request& request, bool is_json_output) {
    const client::attachment node{node_name};
    recorder arrival_recorder{node.get_segment(), request.peers};
    const os::descriptor tap_fd = open_arrival_tap(node, request.peers);
    const file output_file = request.output_path.empty() ? nullptr : open_file(request.output_path, "wxe");
    const os::signal_source signals{SIGINT, SIGTERM, SIGHUP};

    const instant deadline =
        request.recording_duration ? monotonic_now() + *request.recording_duration : instant::max();
    std::string csv{recorder::csv_header};
    for (bool is_last_poll = false; !is_last_poll;) {
        pollfd signal_poll_entry{signals.get(), POLLIN};
        is_last_poll =
            ::poll(&signal_poll_entry, 1, 2) > 0 || monotonic_now() >= deadline || has_stopped(node);
        const bool has_missed_before = arrival_recorder.get_missed_count() > 0;
        arrival_recorder.drain_arrivals(csv);
        write_and_flush(output_file ? output_file.get() : stdout, csv, "the recording");
        csv.clear();
        if (!has_missed_before && arrival_recorder.get_missed_count() > 0) {
            fmt::print(stderr,
                       "systole: missing arrivals: the arrival ring overflowed; record fewer peers, or write "
                       "to faster storage\n");
        }
    }

    if (is_json_output) {
        fmt::print(output_file ? stdout : stderr, "{{\"recorded\":{},\"missed\":{}}}\n",
                   arrival_recorder.get_recorded_count(), arrival_recorder.get_missed_count());
    } else {
        fmt::print(stderr, "Recorded {} arrivals and missed {}.\n", arrival_recorder.get_recorded_count(),
                   arrival_recorder.get_missed_count());
    }
    if (has_stopped(node)) throw std::runtime_error{"the engine stopped, which ends the recording"};
}

}  // namespace systole::trace
