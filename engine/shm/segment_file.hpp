#pragma once

#include <filesystem>

#include "engine/os/mapping.hpp"
#include "engine/shm/layout.hpp"

namespace systole::shm {

/// Throws std::runtime_error if `file` exists and is not a regular file owned by the effective user.
void check_file_owner(const std::filesystem::path& file);

/// Fills in the header of a zeroed segment. Call it before the segment is published.
void initialize_header(const segment& node_segment, std::string_view node_name, std::string_view driver,
                       std::uint64_t run_id);

/// An exclusive lock on a node name on this host. The kernel releases it when the process exits.
class node_lock {
public:
    /// Throws std::runtime_error if the node is already running, or its files belong to another user.
    explicit node_lock(std::string node_name);
    node_lock(const node_lock&) = delete;
    node_lock& operator=(const node_lock&) = delete;
    ~node_lock();

    [[nodiscard]] const std::string& get_node_name() const noexcept { return node_name_; }

private:
    std::string node_name_;
    os::descriptor file_;
};

/// The engine's handle on its segment file, which the owner can write and the owner's group can read.
/// Control thread only.
class segment_file {
public:
    /// Allocates the whole file, so that a full file system is a std::runtime_error here, not a SIGBUS later.
    segment_file(const node_lock& lock, segment_geometry geometry);
    segment_file(const segment_file&) = delete;
    segment_file& operator=(const segment_file&) = delete;

    /// Marks the engine as stopped and removes the file.
    ~segment_file();

    [[nodiscard]] const segment& get_segment() const noexcept { return segment_; }
    [[nodiscard]] const os::descriptor& get_descriptor() const noexcept { return file_; }

    /// Gives the file its name, atomically replacing any that a killed engine left. Throws std::system_error.
    void publish();

    /// Wakes readers, who see every peer as `unknown` from then on.
    void mark_stopped() const noexcept;

private:
    std::filesystem::path path_;
    std::filesystem::path temporary_path_;
    os::descriptor file_;
    os::mapping mapping_;
    segment segment_;
    bool is_published_ = false;
};

}  // namespace systole::shm
