#pragma once

#include <array>
#include <cstring>
#include <string_view>

namespace systole::shm {

/// A string of up to `Size - 1` characters, stored inline. view() is safe without a terminating NUL.
template <std::size_t Size>
struct fixed_text {
    std::array<char, Size> characters{};

    /// Truncates `text` to `Size - 1` characters.
    static fixed_text from_string(std::string_view text) noexcept {
        fixed_text result;
        text.copy(result.characters.data(), Size - 1);
        return result;
    }
    [[nodiscard]] std::string_view view() const noexcept {
        return {characters.data(), strnlen(characters.data(), Size - 1)};
    }
};

}  // namespace systole::shm
