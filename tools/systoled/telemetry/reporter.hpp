#pragma once

#include <thread>

#include "engine/shm/layout.hpp"

namespace systole {

/// Reports a running node's state to the log and to systemd.
///
/// Poll threads must not log, so they only write counters and transitions to the segment. The reporter's
/// background thread reads them as an ordinary reader and drives three outputs:
/// - transition_log, every 100 ms: verdicts and recoveries of peers;
/// - health_log, every second: local faults, drops and link changes;
/// - sd_notify: the status line, and WATCHDOG=1 while every shard's lease is valid, so that systemd restarts
///   a daemon whose poll loop has stalled.
///
/// The methods are called on the control thread. The destructor joins the background thread.
class reporter {
public:
    /// Starts the thread and sends READY=1. The memory of `segment` must outlive this object.
    explicit reporter(const shm::segment& segment);

    /// Sends STOPPING=1 and asks the thread to write its last summary and exit. Does not block.
    void stop();

private:
    std::jthread thread_;
};

}  // namespace systole
