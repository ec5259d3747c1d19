#pragma once

// Repeating operations on a boost::asio::io_context that one thread runs. Use each object on that thread, or
// while the context is not running, and destroy it before the context. No callback runs after its object has
// been destroyed, and a callback may destroy its own object. Exceptions propagate out of io_context::run().

#include <functional>
#include <memory>

#include "engine/time/time.hpp"

// Declared here because Asio's headers take seconds to compile.
namespace boost::asio {
class io_context;
}

namespace systole {

/// Calls a function at a fixed period. Calls that a busy thread misses are skipped.
class periodic_task {
public:
    /// The first call of `callback` is one `period` from now. `period` must be positive.
    periodic_task(boost::asio::io_context& io, duration period, std::function<void()> callback);
    periodic_task(const periodic_task&) = delete;
    periodic_task& operator=(const periodic_task&) = delete;
    ~periodic_task();

private:
    struct state;
    std::shared_ptr<state> state_;
};

/// Calls a function while a descriptor is readable or hung up: level-triggered, with no spurious calls.
class descriptor_watcher {
public:
    /// Sets O_NONBLOCK on `fd`, which the caller owns and must keep open for the lifetime of the watcher.
    /// Throws std::system_error if `fd` cannot be added to epoll.
    descriptor_watcher(boost::asio::io_context& io, int fd, std::function<void()> on_readable);
    descriptor_watcher(const descriptor_watcher&) = delete;
    descriptor_watcher& operator=(const descriptor_watcher&) = delete;
    ~descriptor_watcher();

private:
    struct state;
    std::shared_ptr<state> state_;
};

}  // namespace systole
