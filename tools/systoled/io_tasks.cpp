#include "tools/systoled/io_tasks.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <poll.h>

#include <cassert>

#include "engine/os/descriptor.hpp"

namespace systole {

// Asio cannot cancel a completion that is already queued, so handlers hold only a weak_ptr to their state.
// They start the next wait before the callback, which may throw or destroy the owner.

struct periodic_task::state {
    boost::asio::steady_timer timer;
    duration period;
    std::function<void()> callback;

    static void start_wait(const std::shared_ptr<state>& self) {
        self->timer.expires_after(self->period);
        self->timer.async_wait([weak_self = std::weak_ptr{self}](boost::system::error_code) {
            const auto task = weak_self.lock();
            if (!task) return;
            start_wait(task);
            task->callback();
        });
    }
};

periodic_task::periodic_task(boost::asio::io_context& io, duration period, std::function<void()> callback)
    : state_{std::make_shared<state>(state{boost::asio::steady_timer{io}, period, std::move(callback)})} {
    assert(period > 0ns);
    state::start_wait(state_);
}

periodic_task::~periodic_task() = default;

struct descriptor_watcher::state {
    boost::asio::posix::stream_descriptor stream;
    std::function<void()> on_readable;

    static void start_wait(const std::shared_ptr<state>& self) {
        self->stream.async_wait(boost::asio::posix::descriptor_base::wait_read,
                                [weak_self = std::weak_ptr{self}](boost::system::error_code) {
                                    const auto watcher = weak_self.lock();
                                    if (!watcher) return;
                                    start_wait(watcher);
                                    // The event may be stale: Asio reuses the reactor state of a removed
                                    // descriptor, and an earlier handler may have read the data.
                                    if (pollfd entry{watcher->stream.native_handle(), POLLIN};
                                        poll(&entry, 1, 0) == 1)
                                        watcher->on_readable();
                                });
    }
};

descriptor_watcher::descriptor_watcher(boost::asio::io_context& io, int fd, std::function<void()> on_readable)
    : state_{
          std::make_shared<state>(state{boost::asio::posix::stream_descriptor{io}, std::move(on_readable)})} {
    boost::system::error_code error;
    if (state_->stream.assign(fd, error))
        os::throw_system_error("cannot add descriptor " + std::to_string(fd) + " to epoll", error.value());
    state::start_wait(state_);
}

descriptor_watcher::~descriptor_watcher() { state_->stream.release(); }

}  // namespace systole
