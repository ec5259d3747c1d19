#pragma once

#include <filesystem>
#include <vector>

#include "engine/protocols/native/service_table.hpp"

namespace systole {

/// A PID and a start time, which together identify a process despite PID reuse.
struct process_identity {
    pid_t pid = 0;  ///< Zero if the process is not visible to this daemon.
    std::uint32_t padding = 0;
    std::uint64_t start_time = 0;  ///< In clock ticks since boot.

    /// Returns a zero identity if /proc has no process `pid`.
    static process_identity from_pid(pid_t pid);

    /// Throws std::invalid_argument if `pidfd` is another type of descriptor.
    static process_identity from_pidfd(const os::descriptor& pidfd);

    bool operator==(const process_identity&) const = default;
};

/// The stored form of one service.
struct service_state_entry {
    shm::name_text name;  ///< Empty in an unused entry.
    native::incarnation_id incarnation;
    process_identity process;
    std::uint64_t page_inode;  ///< The inode number of the service's memfd.
    uid_t owner;
    native::message_type status;
    std::uint8_t is_wrapped;
    std::array<std::uint8_t, 10> padding;
};

static_assert(sizeof(service_state_entry) == 128);
static_assert(offsetof(service_state_entry, incarnation) == 80 &&
              offsetof(service_state_entry, process) == 88);
static_assert(offsetof(service_state_entry, page_inode) == 104 &&
              offsetof(service_state_entry, owner) == 112);
static_assert(offsetof(service_state_entry, status) == 116 &&
              offsetof(service_state_entry, is_wrapped) == 117);

/// Preserves the owner, process and status of each service across daemon restarts. The file is in the
/// segment's directory, so like the processes it does not survive a reboot. Not thread-safe.
class service_state_file {
public:
    /// Reads the file if it exists, and truncates it if it is invalid. The caller holds the node's lock.
    /// Throws if the file belongs to another user or cannot be read.
    service_state_file(std::string_view node_name, instant now);

    /// The previous daemon's entries, by service index. Their `process` is zero if it ran in another PID
    /// namespace.
    [[nodiscard]] const std::vector<service_state_entry>& get_recovered_entries() const noexcept {
        return recovered_entries_;
    }

    /// The origin of the timestamps in the node's heartbeats. It is preserved so that the timestamps of a
    /// surviving service stay monotonic.
    [[nodiscard]] instant get_epoch() const noexcept { return header_.epoch; }

    /// Stores `entry` at `index`, creating the file if needed. Throws std::system_error.
    void write_entry(service_index index, const service_state_entry& entry);
    void remove_file() const noexcept { unlink(path_.c_str()); }

private:
    struct file_header {
        std::array<char, 8> magic{'s', 'e', 'r', 'v', 'i', 'c', 'e', 's'};
        std::uint64_t version = 1;
        instant epoch;
        process_identity init_process;  // identifies the PID namespace
    };
    static_assert(sizeof(file_header) == 40 && sizeof(file_header) <= sizeof(service_state_entry));

    void read_entries(instant now);

    std::filesystem::path path_;
    file_header header_;
    os::descriptor file_;
    bool has_header_ = false;
    std::vector<service_state_entry> recovered_entries_;
};

}  // namespace systole
