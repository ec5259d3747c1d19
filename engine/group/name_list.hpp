#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <string>
#include <string_view>

namespace systole::group {

inline constexpr std::size_t max_name_length = 79;
static_assert(max_name_length < 0x80, "`name_list::assign` checks the length byte as ASCII");

/// One monitor's verdict on one peer. In a change to the failed set, `suspect` adds and `alive` removes.
enum class verdict : std::uint8_t {
    abstain,  ///< unknown, or not watched
    alive,    ///< alive or late
    suspect,  ///< suspect or dead
    left      ///< counts as `abstain`, but a coordinator that has left is nacked; never sent or stored
};

/// A list of (peer name, verdict) entries in their wire and file format: a length byte, a verdict byte and
/// the name. A later entry for a name overrides an earlier one.
class name_list {
public:
    name_list() = default;
    name_list(std::string_view name, verdict peer_verdict) { push_back(name, peer_verdict); }

    void push_back(std::string_view name, verdict peer_verdict) {
        assert(!name.empty() && name.size() <= max_name_length);
        bytes_.push_back(static_cast<char>(name.size()));
        bytes_.push_back(static_cast<char>(peer_verdict));
        bytes_.append(name);
    }

    void append(const name_list& entries) { bytes_ += entries.bytes_; }

    /// Calls `visit(name, verdict)` in order.
    void for_each(auto&& visit) const {
        for (std::string_view remaining_bytes = bytes_; !remaining_bytes.empty();
             remaining_bytes.remove_prefix(2 + get_name_length(remaining_bytes)))
            visit(std::string_view{remaining_bytes.data() + 2, get_name_length(remaining_bytes)},
                  static_cast<verdict>(remaining_bytes[1]));
    }

    [[nodiscard]] bool empty() const noexcept { return bytes_.empty(); }
    [[nodiscard]] std::string_view get_bytes() const noexcept { return bytes_; }

    /// Replaces the content with untrusted `bytes`, in the format of `get_bytes()`. Returns false, with no
    /// effect, if they are malformed.
    [[nodiscard]] bool assign(std::string_view bytes) {
        for (std::string_view remaining_bytes = bytes; !remaining_bytes.empty();
             remaining_bytes.remove_prefix(2 + get_name_length(remaining_bytes))) {
            const std::size_t length = get_name_length(remaining_bytes);
            if (length == 0 || length > max_name_length || remaining_bytes.size() < 2 + length ||
                static_cast<verdict>(remaining_bytes[1]) > verdict::suspect)
                return false;
        }
        // Length and verdict bytes are also below 0x80, so one pass checks that all names are ASCII.
        if (std::ranges::count_if(bytes, [](char byte) { return (byte & 0x80) != 0; }) != 0) return false;
        bytes_ = bytes;
        return true;
    }

    bool operator==(const name_list&) const = default;

private:
    static std::size_t get_name_length(std::string_view entry) noexcept {
        return static_cast<std::uint8_t>(entry[0]);
    }

    std::string bytes_;
};

}  // namespace systole::group
