#pragma once

#include "engine/os/temporary_directory.hpp"

namespace systole::fuzz {

/// Points SYSTOLE_DIR at a temporary directory and returns it, to isolate this process from running nodes.
inline const std::filesystem::path& get_node_directory() {
    static const os::temporary_directory directory;
    [[maybe_unused]] static const int setenv_result = setenv("SYSTOLE_DIR", directory.get_path().c_str(), 1);
    return directory.get_path();
}

}  // namespace systole::fuzz
