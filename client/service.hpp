#pragma once

#include <memory>

#include "client/attachment.hpp"
#include "engine/shm/service_page.hpp"

namespace systole::client {

/// A service's registration with the local daemon. Any thread may use it.
///
/// A dedicated liveness thread holds the service page's robust futex, so the exit of one of the program's
/// threads is not mistaken for the end of the process. It also registers again whenever the daemon restarts.
/// It has its own descriptor table and root directory, so the program may close or exhaust its descriptors
/// and call chroot.
class service {
public:
    /// Registers `name` with `node` and blocks until the daemon replies. An empty `node` selects
    /// `find_only_node()`. `hang_limit` is at least 1 ms, or zero for none. A nonzero `child_pid`, which must
    /// not have been reaped, registers that process instead of this one. Throws `client_error` or
    /// std::system_error.
    service(std::string_view node, std::string_view name, duration hang_limit, pid_t child_pid = 0);
    service(const service&) = delete;
    service& operator=(const service&) = delete;

    /// Marks the service closed, unless the page already records its end. It does not block: the liveness
    /// thread keeps running until a daemon has seen the end.
    ~service();

    [[nodiscard]] shm::service_page& get_page() const noexcept { return *page_; }

    /// Clears the robust futex, which execve would release as if the process had ended. Afterwards the daemon
    /// detects the end only through the pidfd.
    void prepare_exec() const noexcept { page_->liveness_futex.set(0); }

private:
    std::shared_ptr<shm::service_page> page_;
};

}  // namespace systole::client
