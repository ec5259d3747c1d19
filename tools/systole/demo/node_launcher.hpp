#pragma once

#include <list>

#include "engine/os/temporary_directory.hpp"
#include "tools/systole/demo/child_process.hpp"

namespace systole {

/// The configuration of a daemon or a swarm, and how to start it.
struct launch_settings {
    std::string name;
    std::string listen_address;
    bool is_insecure = false;      ///< If false, the node uses the launcher's key file.
    std::optional<unsigned> core;  ///< The core on which the shard busy-polls; unset for a sleeping shard.
    std::string dpdk_device;       ///< Empty selects io_uring.
    std::optional<unsigned> dpdk_prefix_length;
    std::optional<duration> default_interval;
    std::string extra_tables;                 ///< TOML tables to append, such as `[[peer]]`.
    std::vector<std::string> command_prefix;  ///< A wrapper that execs the program, such as `taskset -c 1`.
    duration start_timeout = 1min;
};

/// Returns the `[[peer]]` table of a native peer.
std::string format_peer_table(std::string_view name, std::string_view address);

/// Starts daemons, swarms and auxiliary programs for the demo and the benchmarks.
///
/// The processes of one launcher share a temporary directory, which holds their configuration files, one
/// cluster key and one log of their standard error. Relative paths in a configuration refer to it. The
/// destructor stops the processes in reverse order of their start and removes their files.
///
/// Use a launcher on one thread, which must outlive it: the processes get SIGTERM when that thread exits.
class node_launcher {
public:
    /// `binary_directory` contains systoled and systole.
    explicit node_launcher(std::filesystem::path binary_directory);
    node_launcher(const node_launcher&) = delete;
    node_launcher& operator=(const node_launcher&) = delete;
    ~node_launcher();

    /// Starts systoled and waits until it has published its segment. Throws like throw_with_log() if
    /// `settings.start_timeout` expires or any process of this launcher exits first.
    const child_process& start_daemon(const launch_settings& settings);

    /// Starts `systole swarm` with `peer_count` peers and the additional `options`, and waits for its first
    /// line of output. Throws like throw_with_log() if it exits or `settings.start_timeout` expires first.
    const child_process& start_swarm(const launch_settings& settings, std::size_t peer_count,
                                     const std::vector<std::string>& options = {});

    /// Starts `command` without waiting for it.
    const child_process& start_process(std::vector<std::string> command);

    /// Sends SIGTERM to all processes, so that they shut down concurrently.
    void terminate_processes() const noexcept;

    /// Throws like throw_with_log() if any process has exited.
    void check_processes_running() const;

    /// Throws std::runtime_error with `message` and the standard error of all processes.
    [[noreturn]] void throw_with_log(const std::string& message) const;

    /// Writes `contents` to `file_name` in the temporary directory and returns the file's path.
    std::filesystem::path write_file(const std::string& file_name, std::string_view contents) const;

    [[nodiscard]] const std::filesystem::path& get_directory() const noexcept {
        return directory_.get_path();
    }
    [[nodiscard]] std::filesystem::path get_key_path() const { return get_directory() / "key"; }
    [[nodiscard]] std::filesystem::path get_log_path() const { return get_directory() / "log"; }

    /// The time just before the most recent fork, and after that process's configuration was written.
    [[nodiscard]] instant get_last_start_time() const noexcept { return last_start_time_; }

private:
    const child_process& start_node(const launch_settings& settings, std::vector<std::string> command);

    std::filesystem::path binary_directory_;
    os::temporary_directory directory_;
    std::list<child_process> processes_;
    std::vector<std::string> daemon_names_;
    instant last_start_time_;
};

}  // namespace systole
