#pragma once

#include <gmock/gmock.h>

#include <string>

namespace systole::test {

/// Returns the message of the exception that `action` throws, for matching with HasSubstr.
inline std::string get_error_message(const auto& action) {
    try {
        action();
    } catch (const std::exception& error) {
        return error.what();
    }
    return "(nothing was thrown)";
}

}  // namespace systole::test
