#include "tools/systole/demo/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <csignal>
#include <thread>

namespace systole {
namespace {

std::pair<os::descriptor, os::descriptor> make_pipe() {
    std::array<int, 2> pipe_fds{};
    os::check_syscall(pipe2(pipe_fds.data(), O_CLOEXEC), "cannot create a pipe");
    return {os::descriptor{pipe_fds[0]}, os::descriptor{pipe_fds[1]}};
}

}  // namespace

child_process::child_process(std::vector<std::string> command, const std::filesystem::path& log_path) {
    assert(!command.empty());
    auto [child_input, input] = make_pipe();
    auto [output, child_output] = make_pipe();
    const os::descriptor log_fd{
        os::check_syscall(open(log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
                          "cannot create " + log_path.string())};
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(), [](std::string& argument) { return argument.data(); });

    pid_ = os::check_syscall(fork(), "cannot start " + command.front());
    if (pid_ == 0) {
        sigset_t empty_mask;
        sigemptyset(&empty_mask);
        sigprocmask(SIG_SETMASK, &empty_mask, nullptr);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(child_input.get(), STDIN_FILENO);
        dup2(child_output.get(), STDOUT_FILENO);
        dup2(log_fd.get(), STDERR_FILENO);
        execvp(arguments[0], arguments.data());
        perror(arguments[0]);
        _exit(127);
    }
    input_ = std::move(input);
    output_ = std::move(output);
}

child_process::~child_process() {
    assert(pid_ > 0);  // kill() treats other values as process groups
    kill(pid_, SIGTERM);
    for (const instant deadline = monotonic_now() + 5s; is_running() && monotonic_now() < deadline;)
        std::this_thread::sleep_for(2ms);
    kill(pid_, SIGKILL);  // the child is not reaped yet, so its PID cannot have been reused
    waitpid(pid_, nullptr, 0);
}

bool child_process::is_running() const noexcept {
    siginfo_t status{};
    return waitid(P_PID, static_cast<id_t>(pid_), &status, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           status.si_pid == 0;
}

void child_process::write_line(const std::string& line) const {
    os::check_syscall(dprintf(input_.get(), "%s\n", line.c_str()), "cannot write to a child process");
}

std::optional<std::string> child_process::read_line(duration timeout) const {
    const timespec poll_timeout = to_timespec(timeout);
    pollfd poll_entry{output_.get(), POLLIN};
    std::string line;
    for (char character = 0;
         ppoll(&poll_entry, 1, &poll_timeout, nullptr) == 1 && read(output_.get(), &character, 1) == 1;
         line += character) {
        if (character == '\n') return line;
    }
    return std::nullopt;
}

}  // namespace systole
