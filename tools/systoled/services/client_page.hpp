#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <stdexcept>

#include "engine/os/mapping.hpp"
#include "engine/shm/service_page.hpp"

namespace systole {

/// A read-only mapping of a service's page. The client cannot make a read of it fault or block.
class client_page {
public:
    /// Throws std::invalid_argument unless `memfd` is a tmpfs file of the right size, sealed against
    /// truncation and hole punching. Throws std::system_error if it cannot be mapped.
    explicit client_page(const os::descriptor& memfd) {
        const int seals = fcntl(memfd.get(), F_GET_SEALS);
        struct statfs filesystem_status{};
        struct stat status{};
        if (seals < 0 || (seals & shm::service_page_seals) != shm::service_page_seals ||
            fstatfs(memfd.get(), &filesystem_status) < 0 || filesystem_status.f_type != TMPFS_MAGIC ||
            fstat(memfd.get(), &status) < 0 || status.st_size != sizeof(shm::service_page)) {
            throw std::invalid_argument{
                "the first descriptor of a service registration must be a sealed memfd of " +
                std::to_string(sizeof(shm::service_page)) + " bytes"};
        }
        inode_ = status.st_ino;
        mapping_ = os::mapping::from_file(memfd, sizeof(shm::service_page), PROT_READ);
        os::check_syscall(madvise(mapping_.data(), mapping_.size(), MADV_POPULATE_READ),
                          "madvise(MADV_POPULATE_READ) failed on the service page");
        mlock(mapping_.data(), mapping_.size());  // prevents swapping; fails beyond RLIMIT_MEMLOCK
    }

    [[nodiscard]] const shm::service_page* get() const noexcept {
        return static_cast<const shm::service_page*>(mapping_.data());
    }
    [[nodiscard]] std::uint64_t get_inode() const noexcept { return inode_; }

private:
    os::mapping mapping_;
    std::uint64_t inode_ = 0;
};

}  // namespace systole
