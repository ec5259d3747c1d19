#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/net/endpoint.hpp"
#include "engine/time/time.hpp"

namespace systole {

/// Resolves a set of host names in the background, and repeats each lookup periodically.
///
/// Lookups use Asio's resolver, which calls getaddrinfo() and so follows nsswitch.conf and /etc/hosts. Its
/// asynchronous form runs one lookup at a time and joins its thread on destruction, so this class calls the
/// synchronous form from an io_context with up to 16 threads. A slow lookup occupies one of them.
///
/// getaddrinfo() cannot be interrupted. The threads are therefore detached and share ownership of the state,
/// and the destructor does not wait for them. All functions are thread-safe, and none waits for a lookup.
class resolver {
public:
    struct lookup_result {
        std::string host;
        std::vector<net::ip_address> addresses;  ///< Empty if the lookup failed.
        std::string error_message;               ///< Empty if the lookup succeeded.
    };

    /// A lookup is repeated `refresh_interval` after a success and `retry_interval` after a failure.
    resolver(duration refresh_interval, duration retry_interval);
    resolver() : resolver{30s, 5s} {}
    resolver(const resolver&) = delete;
    resolver& operator=(const resolver&) = delete;
    ~resolver();

    /// Adds `host` to the set and starts a lookup now, even if it is already in the set. Throws
    /// std::system_error if a thread cannot be started.
    void add_host(const std::string& host);

    /// Removes `host`, if present. The result of a lookup in progress is discarded.
    void remove_host(const std::string& host);

    /// Returns the results since the previous call, in order of completion.
    std::vector<lookup_result> take_results();

private:
    struct shared_state;

    std::shared_ptr<shared_state> state_;
};

}  // namespace systole
