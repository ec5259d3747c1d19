#pragma once

#include <systole/systole.hpp>

#include "tools/systole/demo/node_launcher.hpp"

namespace systole {

/// Waits until each peer of `node_reader` has been seen alive. Returns false after `timeout`.
[[nodiscard]] bool wait_until_all_alive(const reader& node_reader, duration timeout);

/// Runs systoled and `systole swarm` as child processes connected by DPDK's memif, each on its own core if
/// two are available. It needs no NIC, huge pages or privileges. Not thread-safe.
class memif_testbed {
public:
    struct settings {
        std::filesystem::path binary_directory;  ///< contains systoled and systole
        std::size_t peer_count;
        duration interval;
        bool should_busy_poll = true;       ///< if false, both processes sleep when idle
        std::string extra_config;           ///< TOML appended to the engine's configuration
        bool should_use_peer_list = false;  ///< use a list file instead of [[peer]] tables
    };

    static constexpr std::string_view swarm_name = "peer";

    /// Returns the DPDK device string for `role`, "server" or "client", with its socket in `directory`.
    static std::string format_device_arguments(std::string_view role, const std::filesystem::path& directory);

    /// Returns when the node's segment exists. Throws std::runtime_error, with the log, if a process fails to
    /// start.
    explicit memif_testbed(const settings& options);

    [[nodiscard]] const std::string& get_node_name() const noexcept { return node_name_; }
    [[nodiscard]] instant get_start_time() const noexcept { return launcher_.get_last_start_time(); }
    [[nodiscard]] pid_t get_engine_pid() const noexcept { return engine_pid_; }

    [[nodiscard]] bool wait_until_all_alive(duration timeout) const {
        return systole::wait_until_all_alive(reader{node_name_}, timeout);
    }

    /// Sends the swarm command `line`, waits for its acknowledgement and returns the send time. Throws
    /// std::runtime_error after 5 s.
    [[nodiscard]] instant send_command(const std::string& line) const;

    /// Throws std::runtime_error with `message` and the standard error of both processes.
    [[noreturn]] void throw_with_log(const std::string& message) const { launcher_.throw_with_log(message); }

private:
    node_launcher launcher_;
    std::string node_name_;
    const child_process* swarm_ = nullptr;
    pid_t engine_pid_ = 0;
};

}  // namespace systole
