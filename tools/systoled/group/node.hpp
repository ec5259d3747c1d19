#pragma once

#include <mutex>
#include <stop_token>

#include "engine/shm/view_table_writer.hpp"
#include "tools/systoled/group/links.hpp"
#include "tools/systoled/group/store.hpp"

namespace systole {

/// Connects the sans-io group::member to the network, the disk and the shared-memory view table.
///
/// Each step passes the pending local verdicts to the member, makes its state changes durable, sends its
/// messages, and then publishes the view. The order matters: no message may leave before the state that it
/// depends on is on disk. Twice in each keepalive interval, a step also checks for a readmission request.
///
/// While the member cannot vote or its view is stale, a diagnostic in the view table and the log gives the
/// cause. After a storage error the step retries until the write succeeds.
///
/// Only submit_verdicts() is thread-safe. Handlers run in the constructor and on the thread that calls run().
class group_node {
public:
    struct handlers {
        std::function<void(group::member_index, net::endpoint)> on_heartbeat_endpoint;
        std::function<void()> on_view_changed;
    };

    /// Loads the stored state and publishes its view through `view_writer`, which like `keys` must outlive
    /// this object. Throws if the state directory is unusable or the group's port cannot be bound.
    group_node(const group_settings& settings, const shared_keys& keys, net::endpoint heartbeat_endpoint,
               shm::view_table_writer& view_writer, handlers callbacks);

    /// Queues changes of this node's own verdicts for the next step.
    void submit_verdicts(const group::name_list& verdicts);

    /// Runs the member until `stop_token` is triggered. An unrecoverable error sets the diagnostic and
    /// returns.
    void run(const std::stop_token& stop_token);

private:
    void step();
    void publish_view();
    void retry_on_io_error(const auto& action);
    [[nodiscard]] std::string format_diagnostic(instant now) const;
    void set_diagnostic(std::string diagnostic);

    group_settings settings_;
    shm::view_table_writer* view_writer_;
    handlers callbacks_;
    group_store store_;
    group::recovered_state recovered_state_;
    group::member member_;
    group_links links_;
    std::stop_token stop_token_;

    std::mutex verdicts_mutex_;
    group::name_list pending_verdicts_;

    shm::group_summary summary_;
    std::string diagnostic_;
    instant next_step_time_;
    instant next_poll_time_;
};

}  // namespace systole
