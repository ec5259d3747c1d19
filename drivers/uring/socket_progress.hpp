#pragma once

#include <poll.h>

#include <algorithm>
#include <cassert>
#include <vector>

#include "engine/net/datagram.hpp"

namespace systole::drivers {

/// Tracks the time up to which all sockets of one completion queue have been read. Each socket is FIFO, but
/// in a backlog an idle socket overtakes a busy one, so the last packet's timestamp is no such bound. Poll
/// thread only.
class socket_progress {
public:
    explicit socket_progress(std::size_t capacity) {
        sockets_.reserve(capacity);
        read_horizons_.reserve(capacity);
    }

    /// The socket's index is the number added before it. Does not allocate.
    void add(int socket) noexcept {
        assert(sockets_.size() < sockets_.capacity());
        sockets_.push_back({socket, POLLIN});
        read_horizons_.emplace_back();
    }

    /// Advances the horizon of each empty socket to `now`, at most once in 50 us. Call only if the next burst
    /// will take all completions that are already queued.
    void poll_empty_sockets(instant now) noexcept {
        if (now < next_poll_time_) return;
        next_poll_time_ = now + 50us;
        if (poll(sockets_.data(), sockets_.size(), 0) < 0) return;
        for (std::size_t index = 0; index < sockets_.size(); ++index) {
            if (sockets_[index].revents == 0) record_read(index, now);
        }
    }

    void record_read(std::size_t socket_index, instant timestamp) noexcept {
        read_horizons_[socket_index] = std::max(read_horizons_[socket_index], timestamp);
    }

    [[nodiscard]] net::rx_progress get(instant now) const noexcept {
        return {std::ranges::min(read_horizons_), now};
    }

private:
    std::vector<pollfd> sockets_;
    std::vector<instant> read_horizons_;
    instant next_poll_time_;
};

}  // namespace systole::drivers
