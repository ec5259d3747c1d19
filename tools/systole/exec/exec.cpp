#include "tools/systole/exec/exec.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <cassert>
#include <charconv>
#include <csignal>
#include <ranges>

#include "client/service.hpp"
#include "tools/systole/exec/notify_socket.hpp"

namespace systole {
namespace {

using service_status = shm::service_page::service_state;

/// A command without a hang limit is hung once it has been stopped this long. Debuggers and CPU limiters
/// resume it sooner.
constexpr duration max_stopped_duration = 1s;

/// The signal state that this process inherited, which the child restores before exec.
struct inherited_signals {
    sigset_t blocked_mask{};
    struct sigaction sigchld_action{};
};

/// Runs in the child: waits for a byte on `start_pipe_reader`, sets the sd_notify environment and executes
/// the command.
[[noreturn]] void exec_command(exec_options& options, const notify_socket& notify,
                               const inherited_signals& signals, const os::descriptor& start_pipe_reader) {
    if (char start_byte = 0; read(start_pipe_reader.get(), &start_byte, 1) != 1)
        _exit(exit_status_not_started);
    setenv("NOTIFY_SOCKET", notify.get_name().c_str(), 1);
    if (options.hang_limit > 0ns) {
        // Keep systemd's WATCHDOG_USEC if it is shorter than the hang limit.
        const char* const inherited_watchdog = getenv("WATCHDOG_USEC");
        const long long inherited_watchdog_usec =
            inherited_watchdog != nullptr ? std::strtoll(inherited_watchdog, nullptr, 10) : 0;
        if (inherited_watchdog_usec <= 0 || inherited_watchdog_usec > options.hang_limit / 1us)
            setenv("WATCHDOG_USEC", std::to_string(options.hang_limit / 1us).c_str(), 1);
    }
    if (getenv("WATCHDOG_USEC") != nullptr) setenv("WATCHDOG_PID", std::to_string(getpid()).c_str(), 1);
    if (const char* const listen_pid = getenv("LISTEN_PID");
        listen_pid != nullptr && listen_pid == std::to_string(getppid()))
        setenv("LISTEN_PID", std::to_string(getpid()).c_str(), 1);
    sigaction(SIGCHLD, &signals.sigchld_action, nullptr);
    sigprocmask(SIG_SETMASK, &signals.blocked_mask, nullptr);

    std::vector<char*> arguments;
    arguments.reserve(options.command.size() + 1);
    for (std::string& argument : options.command) arguments.push_back(argument.data());
    arguments.push_back(nullptr);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    fmt::print(stderr, "systole: cannot run {:?}: {}\n", options.command[0], strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

/// Supervises the child process of `systole exec` until it terminates.
///
/// All signals are blocked and read from a signalfd. Each is forwarded to the child, unless the child sent it
/// or the kernel has already delivered it to the whole process group. After a job-control stop of the child,
/// this process stops too, so that the shell sees the job as stopped.
///
/// The child's sd_notify messages update the service page: READY=1 and WATCHDOG=1 count as progress,
/// WATCHDOG_USEC= sets the hang limit, and WATCHDOG=trigger marks the service as stopped until the next
/// progress. So does a stop of `max_stopped_duration`, if there is no hang limit.
///
/// It runs on the main thread.
class child_supervisor {
public:
    child_supervisor(pid_t child_pid, shm::service_page& page, const notify_socket& notify,
                     const sigset_t& forwarded_signals)
        : child_pid_{child_pid},
          page_{&page},
          notify_{&notify},
          signals_{os::check_syscall(signalfd(-1, &forwarded_signals, SFD_NONBLOCK | SFD_CLOEXEC),
                                     "cannot create a signalfd")} {}

    /// Blocks until the child terminates, and returns its waitpid status.
    int run() {
        for (;;) {
            std::array<pollfd, 2> poll_entries{{{signals_.get(), POLLIN}, {notify_->get(), POLLIN}}};
            poll(poll_entries.data(), poll_entries.size(), is_child_stopped_ ? 50 : -1);
            if (const auto message = notify_->receive()) handle_notify_message(*message);
            if (signalfd_siginfo signal_info{}; read(signals_.get(), &signal_info, sizeof signal_info) > 0)
                forward_signal(signal_info);
            for (int wait_status = 0;
                 waitpid(child_pid_, &wait_status, WNOHANG | WUNTRACED | WCONTINUED) > 0;) {
                if (WIFEXITED(wait_status) || WIFSIGNALED(wait_status)) return wait_status;
                is_child_stopped_ = WIFSTOPPED(wait_status);
                stop_time_ = monotonic_now();
                is_stop_requested_ |=
                    is_child_stopped_ &&
                    tcgetpgrp(STDERR_FILENO) == child_pid_;  // an interactive shell suspended itself
            }
            // The parent shell regains the terminal only when this process stops too.
            const bool should_stop_self = is_child_stopped_ && std::exchange(is_stop_requested_, false);
            const bool is_hung = is_child_stopped_ && page_->hang_limit.get() == 0ns &&
                                 (should_stop_self || monotonic_now() - stop_time_ >= max_stopped_duration);
            page_->state.set(is_hung || is_watchdog_triggered_ ? service_status::stopped
                                                               : service_status::running);
            if (should_stop_self) raise(SIGSTOP);
        }
    }

private:
    void forward_signal(const signalfd_siginfo& signal_info) {
        assert(child_pid_ > 0);  // kill() treats other values as process groups
        const auto signal_number = static_cast<int>(signal_info.ssi_signo);
        if (signal_number == SIGTSTP || signal_number == SIGTTIN || signal_number == SIGTTOU ||
            signal_number == SIGCONT)
            is_stop_requested_ = signal_number != SIGCONT;
        // The kernel sends terminal signals to the whole process group, but the SIGHUP and SIGCONT of a
        // hangup only to the session leader.
        const bool is_for_leader =
            (signal_number == SIGHUP || signal_number == SIGCONT) && getsid(0) == getpid();
        const bool is_already_delivered = signal_info.ssi_code == SI_KERNEL &&
                                          getpgid(child_pid_) == getpgrp() && signal_number != SIGALRM &&
                                          !is_for_leader;
        const bool is_from_child = signal_info.ssi_pid == static_cast<std::uint32_t>(child_pid_);
        if (signal_number != SIGCHLD && !is_already_delivered && !is_from_child)
            kill(child_pid_, signal_number);
    }

    void handle_notify_message(std::string_view message) {
        constexpr std::string_view watchdog_usec_prefix = "WATCHDOG_USEC=";
        for (const auto part : std::views::split(message, '\n')) {
            const std::string_view line{part.begin(), part.end()};
            if (line == "WATCHDOG=trigger") is_watchdog_triggered_ = true;
            if (line == "WATCHDOG=1" || line == "READY=1") {
                is_watchdog_triggered_ = false;
                page_->progress.add(1);
            }
            std::int64_t limit_usec = 0;
            if (line.starts_with(watchdog_usec_prefix) &&
                std::from_chars(line.begin() + watchdog_usec_prefix.size(), line.end(), limit_usec).ec ==
                    std::errc{}) {
                page_->progress.add(1);
                page_->hang_limit.set(limit_usec > 0 && limit_usec < duration::max() / 1us ? limit_usec * 1us
                                                                                           : 0us);
            }
        }
    }

    pid_t child_pid_;
    shm::service_page* page_;
    const notify_socket* notify_;
    os::descriptor signals_;
    bool is_child_stopped_ = false;
    instant stop_time_;
    bool is_stop_requested_ = false;
    bool is_watchdog_triggered_ = false;
};

/// Terminates this process with the child's exit status, or by the signal that killed the child.
[[noreturn]] void exit_with_child_status(int wait_status) {
    assert(WIFEXITED(wait_status) || WIFSIGNALED(wait_status));
    if (WIFEXITED(wait_status)) _exit(WEXITSTATUS(wait_status));
    prctl(PR_SET_DUMPABLE, 0);  // do not overwrite the child's core dump
    std::signal(WTERMSIG(wait_status), SIG_DFL);
    sigset_t signal_mask;
    sigemptyset(&signal_mask);
    sigaddset(&signal_mask, WTERMSIG(wait_status));
    raise(WTERMSIG(wait_status));
    sigprocmask(SIG_UNBLOCK, &signal_mask, nullptr);
    _exit(128 + WTERMSIG(wait_status));
}

}  // namespace

void run_as_service(const std::string& node, exec_options options) {
    assert(!options.command.empty());
    // Fill closed standard descriptors with O_CLOEXEC placeholders: they stay closed for the command, and no
    // descriptor opened below gets their numbers.
    int null_fd = 0;
    do null_fd = os::check_syscall(open("/dev/null", O_RDWR | O_CLOEXEC), "cannot open /dev/null");
    while (null_fd <= STDERR_FILENO);

    const notify_socket notify;
    inherited_signals original_signals;
    sigset_t all_signals;
    sigfillset(&all_signals);
    const struct sigaction default_action{};
    sigaction(SIGCHLD, &default_action, &original_signals.sigchld_action);
    sigprocmask(SIG_SETMASK, nullptr, &original_signals.blocked_mask);

    // The child blocks on this pipe until it is registered, and exits without running if this process exits
    // first.
    std::array<int, 2> pipe_fds{};
    os::check_syscall(pipe2(pipe_fds.data(), O_CLOEXEC), "cannot create a pipe");
    const os::descriptor start_pipe_reader{pipe_fds[0]};
    os::descriptor start_pipe_writer{pipe_fds[1]};
    const pid_t child_pid = os::check_syscall(fork(), "cannot fork");
    if (child_pid == 0) {
        start_pipe_writer = {};
        exec_command(options, notify, original_signals, start_pipe_reader);
    }

    int wait_status = 0;
    {
        const client::service registration{node, options.service, options.hang_limit, child_pid};
        sigprocmask(SIG_SETMASK, &all_signals, nullptr);
        child_supervisor supervisor{child_pid, registration.get_page(), notify, all_signals};
        os::check_syscall(write(start_pipe_writer.get(), "", 1), "cannot start the command");
        // Release standard input and output, so that the other end sees EOF or EPIPE when the command closes
        // them.
        for (const int standard_fd : {STDIN_FILENO, STDOUT_FILENO}) dup2(null_fd, standard_fd);
        wait_status = supervisor.run();
        registration.get_page().state.set(wait_status == 0 ? service_status::closed : service_status::failed);
    }
    exit_with_child_status(wait_status);
}

}  // namespace systole
