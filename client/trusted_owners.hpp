#pragma once

#include <sys/stat.h>

#include <vector>

namespace systole::client {

/// The users whose files a client accepts, since any user can create files in /dev/shm: root, the effective
/// user, the user `systole`, the user in $SYSTOLE_OWNER, and a user whose primary group the client is in.
class trusted_owners {
public:
    /// Looks up those users. The group rule applies only to the current owner of the file at `path`.
    explicit trusted_owners(const char* path);

    [[nodiscard]] bool is_trusted(const struct stat& file_status) const noexcept;

private:
    std::vector<uid_t> uids_;
};

}  // namespace systole::client
