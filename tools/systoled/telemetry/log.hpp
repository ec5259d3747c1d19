#pragma once

#include <memory>

namespace spdlog {
class logger;
}

namespace systole {

/// Sets spdlog's default logger: the systemd journal, which keeps each line's priority, or standard error.
void open_log(bool should_use_journal);

/// Makes the default logger asynchronous for this object's lifetime, so that a slow disk or a full pipe
/// blocks no thread that logs. When the queue (2,048 lines) is full, the oldest line is dropped. Construct
/// and destroy it while no other thread logs.
class async_log {
public:
    async_log();
    async_log(const async_log&) = delete;
    async_log& operator=(const async_log&) = delete;
    ~async_log();

private:
    std::shared_ptr<spdlog::logger> sync_logger_;
    std::shared_ptr<void> writer_pool_;
};

}  // namespace systole
