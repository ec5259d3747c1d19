#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace systole {

/// The peer credentials of a Unix socket, as recorded by the kernel at connect().
struct credentials {
    pid_t pid;  ///< Zero if the process is outside the daemon's PID namespace.
    uid_t uid;
    std::vector<gid_t> groups;

    /// Root and the daemon's own user can kill the daemon, so they are allowed every operation.
    [[nodiscard]] bool is_privileged() const noexcept { return uid == 0 || uid == geteuid(); }
};

/// The users and groups that are allowed an operation, in addition to privileged callers.
struct access_list {
    std::vector<uid_t> users;
    std::vector<gid_t> groups;

    [[nodiscard]] bool is_allowed(const credentials& caller) const noexcept {
        return caller.is_privileged() || std::ranges::count(users, caller.uid) > 0 ||
               std::ranges::find_first_of(groups, caller.groups) != groups.end();
    }
};

}  // namespace systole
