#include "tools/systole/doctor/check_context.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <cassert>
#include <fstream>
#include <sstream>

namespace systole::doctor {

bool host_files::has_file(const std::string& path) const {
    std::error_code ignored_error;
    return exists(resolve_path(path), ignored_error);
}

std::string host_files::read_first_line(const std::string& path) const {
    std::string line;
    std::getline(std::ifstream{resolve_path(path)}, line);
    std::erase_if(line, [](char character) { return character < ' ' || character > '~'; });
    return line;
}

std::optional<std::int64_t> host_files::read_integer(const std::string& path) const {
    std::int64_t value = 0;
    return std::istringstream{read_first_line(path)} >> value ? std::optional{value} : std::nullopt;
}

std::vector<unsigned> host_files::read_core_list(const std::string& path) const {
    std::vector<unsigned> cores;
    std::istringstream stream{read_first_line(path)};
    for (unsigned first_core = 0; stream >> first_core; stream.ignore()) {
        unsigned last_core = first_core;
        if (stream.peek() == '-') stream.ignore() >> last_core;
        while (first_core <= std::min(last_core, unsigned{CPU_SETSIZE})) cores.push_back(first_core++);
    }
    return cores;
}

std::string host_files::read_link_name(const std::string& path) const {
    std::error_code ignored_error;
    const std::string name = read_symlink(resolve_path(path), ignored_error).filename();
    return is_shell_safe_name(name) ? name : "";
}

std::vector<std::string> host_files::list_directory(const std::string& path) const {
    std::error_code ignored_error;
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator{resolve_path(path), ignored_error}) {
        if (is_shell_safe_name(entry.path().filename().native())) names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
}

std::string format_boot_parameter_command(std::string_view topic, std::string_view parameters) {
    assert(is_shell_safe_name(topic));
    return fmt::format(
        R"(mkdir -p /etc/default/grub.d && echo 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX {}"' > /etc/default/grub.d/systole-{}.cfg && update-grub  # then reboot)",
        parameters, topic);
}

bool is_shell_safe_name(std::string_view name) noexcept {
    return !name.empty() && std::isalnum(static_cast<unsigned char>(name[0])) != 0 &&
           std::ranges::all_of(name, [](unsigned char character) {
               return std::isalnum(character) != 0 ||
                      std::string_view{"_-.:"}.find(static_cast<char>(character)) != std::string_view::npos;
           });
}

}  // namespace systole::doctor
