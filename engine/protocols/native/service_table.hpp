#pragma once

#include "engine/protocols/native/sender.hpp"
#include "engine/shard/command_queue.hpp"
#include "engine/shm/index_hash_table.hpp"
#include "engine/shm/layout.hpp"
#include "engine/shm/service_page.hpp"

namespace systole {

/// A service's index in its node's table.
using service_index = std::uint32_t;

/// The complete state of the entry at `index`. A new incarnation replaces the previous service.
struct service_command {
    service_index index;
    shm::name_text name;  ///< without the `node/` prefix
    native::incarnation_id incarnation;
    native::message_type status;    ///< with `heartbeat`, the page determines the status
    const shm::service_page* page;  ///< may be null; valid until the next command for `index` is processed
};

/// A node's local services. It polls their shared pages for exits and hangs, and announces each change of
/// status through the sender. Poll thread only, except where noted.
class service_table {
public:
    using command_channel = command_queue<service_command, 1024>;

    service_table(std::size_t capacity, native_sender& sender);

    /// Identity 0 is the node itself.
    static identity_id get_identity(service_index index) noexcept { return identity_id{index + 1}; }

    /// Returns the identity of the service `name`, given without the `node/` prefix, or nullopt.
    [[nodiscard]] std::optional<identity_id> find(std::string_view name) const noexcept;

    /// Executes a bounded number of commands, and polls a bounded number of pages.
    void step(instant now) noexcept {
        if (!commands_.empty()) [[unlikely]]
            process_commands(now);
        if (high_water_mark_ > 0) poll_pages(now);
    }
    [[nodiscard]] instant get_next_deadline() const noexcept;

    /// Call at shutdown. Progress is no longer polled, so no hang begins or ends afterwards.
    void disable_hang_detection() noexcept { is_hang_detection_enabled_ = false; }

    /// Every index that has been used is below this.
    [[nodiscard]] service_index get_high_water_mark() const noexcept { return high_water_mark_; }
    [[nodiscard]] std::string_view get_name(service_index index) const noexcept {
        return services_[index].name.view();
    }
    [[nodiscard]] std::uint64_t get_registration_count() const noexcept { return registration_count_; }

    /// Whether the service at `index` is offered to monitors that request all services.
    [[nodiscard]] bool should_offer(service_index index, instant now) const noexcept;

    // For the single thread that submits commands.

    /// Once a command has been processed, the page of its predecessor is no longer read.
    command_channel& get_commands() noexcept { return commands_; }

    [[nodiscard]] native::message_type get_status(service_index index) const noexcept {
        return services_[index].status.get();
    }

    /// Any thread. Makes the next steps check every page, and releases what the caller saw in the pages.
    void request_full_scan() noexcept { is_full_scan_requested_.store(true, std::memory_order_release); }

private:
    struct service {
        shm::name_text name;
        std::uint32_t next_in_bucket;
        native::incarnation_id incarnation;
        shm::relaxed<native::message_type> status;
        std::uint64_t progress;
        duration idle_time;  // time without progress, counted only while this shard was polling
        instant last_poll_time;
    };

    void process_commands(instant now) noexcept;
    void execute_command(const service_command& command, instant now) noexcept;
    void set_name(service_index index, const shm::name_text& name) noexcept;
    void poll_pages(instant now) noexcept;
    void check_termination(service_index index, instant now) noexcept;
    void check_progress(service_index index, instant scheduled_time, instant now) noexcept;
    void set_status(service_index index, native::message_type status, instant now) noexcept;
    [[nodiscard]] index_hash_table<&service::next_in_bucket> get_name_index() const noexcept {
        return {buckets_.to_span(), services_.to_span()};
    }

    native_sender* sender_;
    os::page_array<service> services_;
    os::page_array<const shm::service_page*> pages_;
    os::page_array<std::uint32_t> buckets_;
    deadline_index<instant> poll_timers_;
    service_index high_water_mark_ = 0;
    service_index scan_cursor_ = 0;
    service_index full_scan_remaining_count_ = 0;
    std::uint64_t registration_count_ = 0;
    bool is_hang_detection_enabled_ = true;

    command_channel commands_;
    std::atomic<bool> is_full_scan_requested_ = false;
};

}  // namespace systole
