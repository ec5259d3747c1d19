#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/os/descriptor.hpp"
#include "engine/time/time.hpp"

namespace systole {

/// A child process with pipes to its standard input and output. It receives SIGTERM when this object is
/// destroyed (and SIGKILL 5 s later), or when the creating thread exits. Not thread-safe.
class child_process {
public:
    /// Starts `command` and appends its standard error to `log_path`. Throws std::system_error. If exec
    /// fails, the child exits with status 127.
    child_process(std::vector<std::string> command, const std::filesystem::path& log_path);
    child_process(const child_process&) = delete;
    child_process& operator=(const child_process&) = delete;
    ~child_process();

    [[nodiscard]] pid_t get_pid() const noexcept { return pid_; }
    [[nodiscard]] bool is_running() const noexcept;

    /// Writes `line` and a newline. Throws std::system_error.
    void write_line(const std::string& line) const;

    /// Returns the next line without its newline, or nullopt at EOF or if no byte arrives within `timeout`.
    [[nodiscard]] std::optional<std::string> read_line(duration timeout) const;

private:
    pid_t pid_;
    os::descriptor input_;
    os::descriptor output_;
};

}  // namespace systole
