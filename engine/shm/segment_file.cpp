#include "engine/shm/segment_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/mman.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cassert>
#include <thread>

#include "engine/shm/doorbell.hpp"
#include "engine/shm/location.hpp"

namespace systole::shm {
namespace {

using std::filesystem::path;

bool is_same_file(const os::descriptor& file, const path& name) {
    struct stat descriptor_status{};
    struct stat path_status{};
    return fstat(file.get(), &descriptor_status) == 0 && lstat(name.c_str(), &path_status) == 0 &&
           descriptor_status.st_ino == path_status.st_ino && descriptor_status.st_uid == geteuid();
}

void announce_stop(node_header& header) noexcept {
    header.is_stopped.set(true);
    ring_doorbell(header);
}

/// Makes the readers of a killed engine's segment reopen it without waiting for the lease to expire.
void mark_predecessor_stopped(const os::descriptor& predecessor) {
    struct stat status{};
    if (fstat(predecessor.get(), &status) < 0 || status.st_uid != geteuid() ||
        status.st_size < off_t{sizeof(node_header)})
        return;
    const auto header_mapping =
        os::mapping::from_file(predecessor, sizeof(node_header), PROT_READ | PROT_WRITE);
    auto& header = *static_cast<node_header*>(header_mapping.data());
    if (header.magic == magic && header.version == layout_version) announce_stop(header);
}

os::descriptor open_predecessor(const path& name) {
    return os::descriptor{open(name.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
}

os::descriptor create_backing_file(const path& name, std::size_t size) {
    const std::string directory = name.parent_path();
    // The file has no name until it is complete, so an engine killed during start-up leaves nothing behind.
    os::descriptor file{os::check_syscall(open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600),
                                          "cannot create a file in " + directory)};
    os::check_syscall(fchmod(file.get(), 0640), "fchmod(0640) failed on the new segment in " + directory);
    const auto allocate = [&] { return fallocate(file.get(), 0, 0, static_cast<off_t>(size)) == 0; };
    if (allocate()) return file;
    // The segment of a killed engine may be using the space. Remove it and retry.
    if (const os::descriptor predecessor = open_predecessor(name)) {
        mark_predecessor_stopped(predecessor);
        unlink(name.c_str());
    }
    if (allocate()) return file;
    const char* const error_text = strerror(errno);
    throw std::runtime_error{
        fmt::format("cannot reserve {} MiB of shared memory in {}: {}; free space there, or stop any reader "
                    "that still maps the segment of an earlier run",
                    (size >> 20) + 1, directory, error_text)};
}

}  // namespace

void check_file_owner(const path& file) {
    struct stat status{};
    if (lstat(file.c_str(), &status) < 0 || (status.st_uid == geteuid() && S_ISREG(status.st_mode))) return;
    throw std::runtime_error{
        fmt::format("{} is not a plain file of this user (its owner is uid {}); have its owner or root "
                    "remove it, or choose another name",
                    file.string(), status.st_uid)};
}

void initialize_header(const segment& node_segment, std::string_view node_name, std::string_view driver,
                       std::uint64_t run_id) {
    assert(node_segment.geometry.is_valid());
    node_header& header = *node_segment.header;
    header.magic = magic;
    header.version = layout_version;
    header.geometry = node_segment.geometry;
    header.pid = getpid();
    header.run_id = run_id;
    header.name = name_text::from_string(node_name);
    header.driver = fixed_text<16>::from_string(driver);
}

// The lock is a separate file with mode 0600, because any reader could flock the segment itself.
node_lock::node_lock(std::string node_name) : node_name_{std::move(node_name)} {
    const path name = get_auxiliary_path(node_name_, "lock");
    // A predecessor that was just killed may still hold the lock briefly.
    for (const instant deadline = monotonic_now() + 500ms;; std::this_thread::sleep_for(5ms)) {
        check_file_owner(name);
        check_file_owner(get_segment_path(node_name_));
        file_ = os::descriptor{
            os::check_syscall(open(name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600),
                              "cannot create " + name.string())};
        if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0 && is_same_file(file_, name)) return;
        if (monotonic_now() > deadline) {
            throw std::runtime_error{fmt::format(
                "a node named \"{}\" is already running here; stop it or choose another name", node_name_)};
        }
    }
}

node_lock::~node_lock() { unlink(get_auxiliary_path(node_name_, "lock").c_str()); }

segment_file::segment_file(const node_lock& lock, segment_geometry geometry)
    : path_{get_segment_path(lock.get_node_name())},
      temporary_path_{get_auxiliary_path(lock.get_node_name(), "draft")},
      file_{create_backing_file(path_, segment::compute_size(geometry))},
      mapping_{os::mapping::from_file(file_, segment::compute_size(geometry), PROT_READ | PROT_WRITE)},
      segment_{mapping_.data(), geometry} {
    // Prefault all pages so that no poll thread takes a page fault. MADV_COLLAPSE is best effort.
    madvise(mapping_.data(), mapping_.size(), MADV_POPULATE_WRITE);
    madvise(mapping_.data(), mapping_.size(), MADV_COLLAPSE);
    madvise(mapping_.data(), mapping_.size(), MADV_POPULATE_WRITE);
}

void segment_file::publish() {
    assert(!is_published_);
    const os::descriptor predecessor = open_predecessor(path_);
    const std::string descriptor_path = fmt::format("/proc/self/fd/{}", file_.get());
    unlink(temporary_path_.c_str());
    os::check_syscall(
        linkat(AT_FDCWD, descriptor_path.c_str(), AT_FDCWD, temporary_path_.c_str(), AT_SYMLINK_FOLLOW),
        "cannot create " + temporary_path_.string());
    os::check_syscall(rename(temporary_path_.c_str(), path_.c_str()), "cannot create " + path_.string());
    is_published_ = true;
    if (predecessor) mark_predecessor_stopped(predecessor);
}

void segment_file::mark_stopped() const noexcept { announce_stop(*segment_.header); }

segment_file::~segment_file() {
    if (is_published_) unlink(path_.c_str());
    mark_stopped();
}

}  // namespace systole::shm
