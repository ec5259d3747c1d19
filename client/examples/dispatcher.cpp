// A job dispatcher that reacts to a silent worker at three thresholds. It also registers as a service.
//
//     c++ -std=c++20 dispatcher.cpp $(pkg-config --cflags --libs systole) && ./a.out NODE
#include <poll.h>
#include <systole/systole.hpp>

#include <iostream>
#include <map>

using namespace std::chrono_literals;

namespace {

// The actions on crossing and on recovery. The cheaper an action is to undo, the lower its threshold.
const std::map<double, std::pair<const char*, const char*>> actions_by_threshold{
    {3, {"stop sending work to", "send work again to"}},
    {8, {"resend the jobs of", "expect duplicate results from"}},
    {12, {"release the resources of", "set up again"}},
};

void run_dispatcher(const std::string& node_name) {
    systole::events events = systole::reader{node_name}.follow();
    events.set_thresholds({3, 8, 12});
    const systole::service service{"dispatcher", 2s, node_name};
    std::cout << std::unitbuf << "dispatching\n";

    // A real dispatcher would also poll its client and worker sockets here.
    for (pollfd poll_entry{events.descriptor(), POLLIN}; poll(&poll_entry, 1, 500) >= 0; service.progress()) {
        while (const auto event = events.next(0ns)) {
            if (event->kind != SYSTOLE_EVENT_CROSSED && event->kind != SYSTOLE_EVENT_RECOVERED) continue;
            const auto [crossing_action, recovery_action] = actions_by_threshold.at(event->threshold);
            std::cout << (event->kind == SYSTOLE_EVENT_CROSSED ? crossing_action : recovery_action) << ' '
                      << event->peer.name << '\n';
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    try {
        run_dispatcher(argc > 1 ? argv[1] : "");
    } catch (const systole::error& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
