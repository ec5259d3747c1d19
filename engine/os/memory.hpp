#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <new>
#include <optional>
#include <string>
#include <utility>

// Linux overcommits memory and kills a process that touches too much of it. Code whose memory use grows with
// its input therefore calls require_memory() before it allocates.
namespace systole::os {

/// A std::bad_alloc whose message gives the shortfall and the remedy. It does not allocate.
class out_of_memory : public std::bad_alloc {
public:
    explicit out_of_memory(std::size_t missing_bytes = 0) noexcept {
        std::array<char, 48> amount_text{};
        if (missing_bytes > 0)
            std::snprintf(amount_text.data(), amount_text.size(), ", by %zu MiB or more",
                          (missing_bytes >> 20) + 1);
        std::snprintf(text_.data(), text_.size(), "out of memory%s; free some or raise this process's limit",
                      amount_text.data());
    }
    [[nodiscard]] const char* what() const noexcept override { return text_.data(); }

private:
    std::array<char, 128> text_{};
};

/// Returns the number after `label` in a /proc or /sys file, or the first one if `label` is empty.
/// Returns nullopt if the file or the number is missing.
inline std::optional<std::size_t> read_number(const std::filesystem::path& path,
                                              std::string_view label = {}) {
    std::ifstream file{path};
    for (std::string token; !label.empty() && file >> token && token != label;) {
    }
    std::size_t number = 0;
    return file >> number ? std::optional{number} : std::nullopt;
}

/// Returns the bytes available without swapping: the minimum over the host and this process's cgroups.
inline std::size_t get_available_memory() {
    std::size_t min_available_bytes = read_number("/proc/meminfo", "MemAvailable:").value_or(SIZE_MAX >> 10)
                                      << 10;
    std::ifstream memberships{"/proc/self/cgroup"};
    for (std::string line; std::getline(memberships, line);) {
        const bool is_v2 = line.starts_with("0::");
        if (!is_v2 && line.find(":memory:") == std::string::npos) continue;
        const std::string mount = is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
        for (std::filesystem::path group = line.substr(line.find('/'));; group = group.parent_path()) {
            const std::filesystem::path cgroup_directory = mount + group.string();
            const auto limit =
                read_number(cgroup_directory / (is_v2 ? "memory.max" : "memory.limit_in_bytes"));
            if (limit && *limit < SIZE_MAX / 4) {
                const auto read_memory_stat = [&](const std::string& stat_name) {
                    return read_number(cgroup_directory / "memory.stat",
                                       is_v2 ? stat_name : "total_" + stat_name)
                        .value_or(0);
                };
                const std::size_t effective_limit =
                    *limit + read_memory_stat("active_file") + read_memory_stat("inactive_file");
                const auto used_bytes =
                    read_number(cgroup_directory / (is_v2 ? "memory.current" : "memory.usage_in_bytes"));
                min_available_bytes = std::min(
                    min_available_bytes, effective_limit - std::min(effective_limit, used_bytes.value_or(0)));
            }
            if (!group.has_relative_path()) break;
        }
    }
    return min_available_bytes;
}

struct memory_requirement {
    std::size_t resident_bytes = 0;
    std::size_t mapped_bytes = resident_bytes;  ///< new address space, which counts against RLIMIT_AS

    memory_requirement& operator+=(memory_requirement rhs) noexcept {
        resident_bytes += rhs.resident_bytes;
        mapped_bytes += rhs.mapped_bytes;
        return *this;
    }
};

/// Throws out_of_memory unless `requirement` is available, plus a margin for other threads. Small
/// requirements accumulate per thread and are checked together, so it is cheap enough for every allocation.
inline void require_memory(memory_requirement requirement) {
    constexpr std::size_t margin = 4 << 20;
    thread_local std::size_t unchecked_bytes = 0;
    unchecked_bytes += std::max(requirement.resident_bytes, requirement.mapped_bytes);
    if (unchecked_bytes < margin / 16) return;
    if (const std::size_t available_bytes = get_available_memory();
        requirement.resident_bytes + margin > available_bytes)
        throw out_of_memory{requirement.resident_bytes + margin - available_bytes};
    const std::size_t size = requirement.mapped_bytes + margin;
    void* const test_mapping =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (test_mapping == MAP_FAILED) throw out_of_memory{};
    munmap(test_mapping, size);
    unchecked_bytes = 0;
}

}  // namespace systole::os
