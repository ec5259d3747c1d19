#include "client/service.hpp"

#include <linux/close_range.h>
#include <sched.h>

#include <cassert>
#include <future>
#include <optional>

#include "client/daemon_connection.hpp"
#include "engine/os/futex.hpp"
#include "engine/os/process.hpp"

namespace systole::client {
namespace {

using shared_page = std::shared_ptr<shm::service_page>;

/// How long the thread keeps trying to report a closed service. It is the maximum of a daemon's `grace`.
constexpr duration max_linger_time = 10min;

struct registration_parameters {
    daemon_address daemon;
    shm::service_request request;
    pid_t pid;
    duration hang_limit;
};

/// The state of a service's liveness thread. It is constructed, used and destroyed on that thread.
class liveness_thread {
public:
    explicit liveness_thread(const registration_parameters& parameters) : parameters_{&parameters} {
        os::check_syscall(close_range(0, ~0U, CLOSE_RANGE_UNSHARE),
                          "close_range(CLOSE_RANGE_UNSHARE) failed in the liveness thread");
        // Failure is harmless: container runtimes that forbid unshare also forbid chroot.
        if (unshare(CLONE_FS) == 0)
            os::check_syscall(chdir("/"), "chdir(\"/\") failed in the liveness thread");

        pidfd_ = os::open_process(parameters.pid);
        if (!pidfd_) os::throw_system_error("pidfd_open failed for the service's process");
        page_fd_ = os::descriptor{os::check_syscall(memfd_create("systole-service", MFD_ALLOW_SEALING),
                                                    "memfd_create failed for the service page")};
        os::check_syscall(fallocate(page_fd_.get(), 0, 0, sizeof(shm::service_page)),
                          "fallocate failed for the service page");
        const auto mapping = std::make_shared<os::mapping>(
            os::mapping::from_file(page_fd_, sizeof(shm::service_page), PROT_READ | PROT_WRITE));
        os::check_syscall(fcntl(page_fd_.get(), F_ADD_SEALS, shm::service_page_seals),
                          "fcntl(F_ADD_SEALS) failed for the service page");
        page_ = {mapping, static_cast<shm::service_page*>(mapping->data())};
        page_->hang_limit.set(parameters.hang_limit);
        if (parameters.request.is_wrapper == 0) acquire_robust_futex();
    }

    liveness_thread(const liveness_thread&) = delete;
    liveness_thread& operator=(const liveness_thread&) = delete;

    ~liveness_thread() {
        // After a timeout, a slow daemon may still process the registration. It must find the service closed.
        if (!page_->has_ended()) page_->state.set(shm::service_page::service_state::closed);
        syscall(SYS_set_robust_list, nullptr, sizeof robust_head_);
    }

    [[nodiscard]] const shared_page& get_page() const noexcept { return page_; }

    void register_service() {
        daemon_connection connection{parameters_->daemon};
        connection.send_request(parameters_->request, std::array{page_fd_.get(), pidfd_.get()});
        connection_ = std::move(connection);
    }

    /// Registers again, with exponential backoff, whenever the daemon closes the connection. A daemon does so
    /// when it stops, and when it has seen the service end; it then replies ESRCH, and this function returns.
    void maintain_registration() {
        instant last_open_time;
        instant disconnect_time;
        for (duration backoff{}; !page_->has_ended() || monotonic_now() < last_open_time + max_linger_time;) {
            if (connection_) {
                pollfd poll_entry{connection_->get_descriptor(), POLLIN};
                while (poll(&poll_entry, 1, -1) <= 0) {
                }
                connection_.reset();
                backoff = 0ns;
                last_open_time = disconnect_time = monotonic_now();
            }
            if (!page_->has_ended()) last_open_time = monotonic_now();
            // The limit grows with the outage, because thousands of services may be polling one daemon.
            const duration max_backoff =
                std::clamp<duration>((monotonic_now() - disconnect_time) / 40, 250ms, 2s);
            std::this_thread::sleep_for(
                std::exchange(backoff, std::clamp<duration>(2 * backoff, 10ms, max_backoff)));
            try {
                register_service();
            } catch (const client_error& exception) {
                if (exception.error == ESRCH) return;
            } catch (const std::exception&) {
                continue;  // a temporary resource shortage: retry
            }
        }
    }

private:
    // The robust list is in private memory and only the futex word is shared, so the daemon sees no address.
    void acquire_robust_futex() {
        robust_entry_.next = &robust_head_.list;
        robust_head_.list.next = &robust_entry_;
        robust_head_.futex_offset =
            static_cast<long>(reinterpret_cast<std::uintptr_t>(&page_->liveness_futex) -
                              reinterpret_cast<std::uintptr_t>(&robust_entry_));
        os::check_syscall(syscall(SYS_set_robust_list, &robust_head_, sizeof robust_head_),
                          "set_robust_list failed in the liveness thread");
        page_->liveness_futex.set(static_cast<std::uint32_t>(gettid()) | FUTEX_WAITERS);
    }

    const registration_parameters* parameters_;
    os::descriptor pidfd_;
    os::descriptor page_fd_;
    shared_page page_;
    std::optional<daemon_connection> connection_;
    robust_list_head robust_head_{};  // the kernel reads the head and the entry when the thread exits
    robust_list robust_entry_{};
};

void run_liveness_thread(const registration_parameters& parameters,
                         std::promise<shared_page>& page_promise) noexcept {
    pthread_setname_np(pthread_self(), "systole-live");
    std::optional<liveness_thread> thread_state;
    try {
        thread_state.emplace(parameters).register_service();
    } catch (...) {
        return page_promise.set_exception(std::current_exception());
    }
    page_promise.set_value(thread_state->get_page());
    thread_state->maintain_registration();
}

}  // namespace

service::service(std::string_view node, std::string_view name, duration hang_limit, pid_t child_pid) {
    assert(child_pid >= 0);
    if (!net::is_simple_name(name))
        throw client_error{
            EINVAL, "invalid service name \"" + std::string{name} + "\"; " + std::string{net::name_rule}};
    if (hang_limit != 0ns && hang_limit < shm::min_hang_limit)
        throw client_error{EINVAL, "the hang limit is " + std::to_string(hang_limit.count()) +
                                       "ns; it must be at least 1ms, or 0 for no limit"};
    registration_parameters parameters{
        daemon_address::from_node(node, shm::services_socket),
        {.is_wrapper = child_pid != 0, .name = shm::name_text::from_string(name)},
        child_pid != 0 ? child_pid : getpid(),
        hang_limit};
    std::promise<shared_page> page_promise;
    auto page_future = page_promise.get_future();
    os::start_thread_without_signals([parameters = std::move(parameters),
                                      page_promise = std::move(page_promise)]() mutable {
        run_liveness_thread(parameters, page_promise);
    }).detach();
    page_ = page_future.get();
}

service::~service() {
    if (!page_->has_ended()) page_->state.set(shm::service_page::service_state::closed);
    os::wake_all(&page_->liveness_futex);
}

}  // namespace systole::client
