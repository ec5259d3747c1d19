#pragma once

#include <arpa/inet.h>

#include "bench/comparison.hpp"
#include "engine/os/descriptor.hpp"

namespace systole::bench {

/// A listening TCP socket on an ephemeral loopback port.
struct loopback_listener {
    loopback_listener() {
        socklen_t size = sizeof address;
        ensure(bind(socket.get(), get_sockaddr(), size) == 0 && listen(socket.get(), 1) == 0 &&
                   getsockname(socket.get(), get_sockaddr(), &size) == 0,
               "cannot listen on an ephemeral TCP port of 127.0.0.1");
    }
    sockaddr* get_sockaddr() { return reinterpret_cast<sockaddr*>(&address); }

    os::descriptor socket{::socket(AF_INET, SOCK_STREAM, 0)};
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
};

}  // namespace systole::bench
