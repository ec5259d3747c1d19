#pragma once

#include <sys/stat.h>

#include <memory>
#include <string>
#include <vector>

#include "client/trusted_owners.hpp"
#include "engine/os/mapping.hpp"
#include "engine/shm/view_table.hpp"

namespace systole::client {

/// An error with a message for the user and the errno value that the C ABI returns.
struct client_error : std::runtime_error {
    client_error(int error_number, const std::string& message)
        : std::runtime_error{message}, error{error_number} {}
    int error;
};

client_error make_not_running_error(const std::string& node_name);
client_error make_corrupt_segment_error(const std::string& node_name);

/// Opens `path`, a file of the node `node_name`, with `flags`, and fills `file_status`. Throws `client_error`
/// if the name is invalid, the open fails, or the file's owner is not in `trusted_users`.
os::descriptor open_node_file(const std::string& node_name, const std::string& path,
                              const trusted_owners& trusted_users, int flags, struct stat& file_status);

/// Returns the name of the only node on this host. Throws `client_error` if there is none, or several.
std::string find_only_node();

/// A read-only mapping of a node's segment that can switch to the segment of a restarted engine. Only one
/// thread at a time may use an attachment. Copies share the mapping but are otherwise independent.
class attachment {
public:
    /// An empty `node_name` selects `find_only_node()`. Throws `client_error`: ENOENT if the node has no
    /// segment, EPERM if the segment is untrusted, EPROTO if it is corrupt or has another layout version.
    explicit attachment(std::string_view node_name);

    [[nodiscard]] const std::string& get_node_name() const noexcept { return node_name_; }
    [[nodiscard]] const shm::segment& get_segment() const noexcept { return segment_; }
    [[nodiscard]] std::uint64_t get_run_id() const noexcept { return run_id_; }

    /// Returns null if the node is in no group.
    [[nodiscard]] const shm::view_table* get_view_table() const noexcept {
        return mapped_.view_table_mapping
                   ? static_cast<const shm::view_table*>(mapped_.view_table_mapping->data())
                   : nullptr;
    }

    /// Call it when the engine is stale or stopped. Returns true after switching to a new segment, which
    /// invalidates all pointers into the old one. It checks the file at most once every 10 ms.
    bool reattach(instant now) noexcept;

private:
    struct mapped_segment {
        std::shared_ptr<const os::mapping> mapping;  // shared, so that copying needs no second mmap
        shm::segment_geometry geometry;
        ino_t inode;
        std::shared_ptr<const os::mapping> view_table_mapping;
    };

    static mapped_segment open_segment(const std::string& node_name);

    std::string node_name_;
    mapped_segment mapped_;
    shm::segment segment_;
    std::uint64_t run_id_;
    instant next_reattach_time_;
};

}  // namespace systole::client
