#include "tools/systole/status/watch.hpp"

#include <fmt/format.h>

#include "client/event_stream.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systole/status/styled.hpp"
#include "tools/systole/status/view.hpp"

namespace systole {
namespace {

void print_threshold_crossing(std::string_view peer, const client::event& event, bool is_json_output) {
    const std::string_view event_name = event.is_recovery ? "recovered" : "crossed";
    if (is_json_output) {
        fmt::print("{}\n", to_json_text({{"peer", peer},
                                         {"event", event_name},
                                         {"threshold", event.threshold},
                                         {"level", event.level},
                                         {"state", get_name(event.to)},
                                         {"time_ns", to_nanoseconds(event.time)}}));
    } else {
        fmt::print("{}  {}  {} {} ({})\n", format_time_of_day(event.time), peer,
                   event.is_recovery ? "recovered from" : event_name, event.threshold, get_name(event.to));
    }
}

void print_event(std::string_view peer, const client::event& event, bool is_json_output) {
    if (event.is_lapped) {
        fmt::print(stderr,
                   "systole: fell behind and missed transitions; resynchronising from the peer table\n");
    } else if (!net::is_peer_name(peer)) {
        fmt::print(stderr,
                   "systole: skipped a transition of a removed peer whose name is no longer available\n");
    } else if (event.threshold > 0) {
        print_threshold_crossing(peer, event, is_json_output);
    } else if (is_json_output) {  // a valid name needs no escaping
        fmt::print(R"({{"peer":"{}","from":"{}","to":"{}","reason":"{}","time_ns":{}}})"
                   "\n",
                   peer, get_name(event.from), get_name(event.to), get_name(event.reason),
                   to_nanoseconds(event.time));
    } else {
        fmt::print("{}  {}  {} -> {} ({})\n", format_time_of_day(event.time), peer, get_name(event.from),
                   get_name(event.to), get_name(event.reason));
    }
}

}  // namespace

void watch_events(const std::string& node, const std::vector<double>& thresholds, bool is_json_output) {
    client::event_stream stream{client::attachment{node}};
    stream.set_thresholds(thresholds);
    const std::jthread view_thread = watch_view(stream.get_attachment(), is_json_output);
    fmt::print(stderr, "Watching node {}.\n", stream.get_attachment().get_node_name());
    for (client::event event;;) {
        // Flush only when no event is ready, so that a mass failure needs few write calls.
        if (!stream.poll(event)) {
            flush_output();
            if (!stream.wait(event, instant::max())) continue;
        }
        print_event(stream.get_peer_name(event).view(), event, is_json_output);
    }
}

}  // namespace systole
