#pragma once

#include <cassert>
#include <filesystem>
#include <string>
#include <vector>

#include "tools/systoled/config/config.hpp"

// The host checks of `systole doctor`. They are read-only and run on the main thread.
namespace systole::doctor {

enum class severity : std::uint8_t {
    ok,
    warning,  ///< the engine will run, with lower throughput or timing accuracy
    error,    ///< the engine will not start; printed as "fault"
};

struct finding {
    std::string check_name;
    severity level;
    std::string detail;
    std::vector<std::string> fixes;  ///< shell commands to run as root
};

/// Reads /sys, /proc and /dev under `root`. Each `path` is absolute. An unreadable file gives an empty
/// result.
class host_files {
public:
    explicit host_files(std::filesystem::path root) : root_{std::move(root)} {}

    [[nodiscard]] bool has_file(const std::string& path) const;

    /// Returns the first line, without non-printable characters.
    [[nodiscard]] std::string read_first_line(const std::string& path) const;
    [[nodiscard]] std::optional<std::int64_t> read_integer(const std::string& path) const;

    /// Parses a kernel CPU list such as "0-3,8".
    [[nodiscard]] std::vector<unsigned> read_core_list(const std::string& path) const;

    /// Returns the file name of a symbolic link's target; empty unless it is shell-safe.
    [[nodiscard]] std::string read_link_name(const std::string& path) const;

    /// Returns the sorted names of the entries that are shell-safe.
    [[nodiscard]] std::vector<std::string> list_directory(const std::string& path) const;

private:
    [[nodiscard]] std::filesystem::path resolve_path(const std::string& path) const {
        assert(path.starts_with('/'));
        return root_ / path.substr(1);
    }

    std::filesystem::path root_;
};

/// The inputs of the checks, and their findings in output order.
struct check_context {
    const config& settings;
    host_files host;
    bool is_node_running;  ///< if so, its cores and huge pages are already in use
    std::vector<finding> findings;

    void report_ok(std::string check_name, std::string detail) {
        findings.push_back({std::move(check_name), severity::ok, std::move(detail)});
    }
    void report_warning(std::string check_name, std::string detail, std::vector<std::string> fixes = {}) {
        findings.push_back({std::move(check_name), severity::warning, std::move(detail), std::move(fixes)});
    }
    void report_error(std::string check_name, std::string detail, std::vector<std::string> fixes = {}) {
        findings.push_back({std::move(check_name), severity::error, std::move(detail), std::move(fixes)});
    }
};

/// Checks the clock source and, for the configured cores, isolation, SMT siblings and the frequency governor.
void check_cores(check_context& context);

/// Checks the requirements of the configured driver: device binding, memory, socket buffers and timestamps.
void check_network(check_context& context);

/// Returns a shell command that adds `parameters` to the kernel command line. `topic` names its GRUB file.
std::string format_boot_parameter_command(std::string_view topic, std::string_view parameters);

/// Whether `name` can be used unquoted in a path and in a shell command.
bool is_shell_safe_name(std::string_view name) noexcept;

}  // namespace systole::doctor
