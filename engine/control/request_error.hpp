#pragma once

#include <stdexcept>
#include <string>

namespace systole {

/// A request that the node refuses. `error` is the errno value that its client receives.
struct request_error : std::invalid_argument {
    request_error(int error_number, const std::string& message)
        : std::invalid_argument{message}, error{error_number} {}
    int error;
};

}  // namespace systole
