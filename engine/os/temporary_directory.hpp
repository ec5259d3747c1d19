#pragma once

#include <cstdlib>
#include <filesystem>

#include "engine/os/descriptor.hpp"

namespace systole::os {

/// Creates a directory with mode 0700, or throws std::system_error. The destructor removes it recursively.
class temporary_directory {
public:
    temporary_directory() {
        std::string pattern = std::filesystem::temp_directory_path() / "systole-XXXXXX";
        if (mkdtemp(pattern.data()) == nullptr) throw_system_error("cannot create " + pattern);
        path_ = pattern;
    }
    temporary_directory(const temporary_directory&) = delete;
    temporary_directory& operator=(const temporary_directory&) = delete;
    ~temporary_directory() {
        std::error_code ignored_error;
        std::filesystem::remove_all(path_, ignored_error);
    }

    [[nodiscard]] const std::filesystem::path& get_path() const noexcept { return path_; }

private:
    std::filesystem::path path_;
};

}  // namespace systole::os
