#include "tools/systoled/telemetry/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/systemd_sink.h>
#include <spdlog/spdlog.h>

namespace systole {

void open_log(bool should_use_journal) {
    spdlog::set_default_logger(should_use_journal ? spdlog::systemd_logger_mt("systoled")
                                                  : spdlog::stderr_logger_mt("systoled"));
}

async_log::async_log() : sync_logger_{spdlog::default_logger()} {
    constexpr std::size_t max_queued_messages = 2048;
    const auto writer_pool = std::make_shared<spdlog::details::thread_pool>(max_queued_messages, 1);
    writer_pool_ = writer_pool;
    spdlog::set_default_logger(std::make_shared<spdlog::async_logger>(
        sync_logger_->name(), sync_logger_->sinks().begin(), sync_logger_->sinks().end(), writer_pool,
        spdlog::async_overflow_policy::overrun_oldest));
}

async_log::~async_log() { spdlog::set_default_logger(sync_logger_); }

}  // namespace systole
