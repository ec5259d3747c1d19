#pragma once

#include <array>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>

namespace systole::group {

inline constexpr std::size_t min_members = 3;
inline constexpr std::size_t max_members = 9;

/// An index into the member list, which is sorted by name.
using member_index = std::size_t;

/// Rounds start at 1 and continue across epochs.
using round_number = std::uint64_t;

/// Numbers the agreed views, starting at 1. Clients use it as a fencing token.
using epoch_number = std::uint64_t;

/// A bit set of member indexes, each less than `max_members`.
class member_set {
public:
    /// Returns the indexes below `member_count` for which `predicate(index)` is true.
    static constexpr member_set from_predicate(std::size_t member_count, const auto& predicate) {
        member_set result;
        for (member_index member_id = 0; member_id < member_count; ++member_id)
            result.set(member_id, predicate(member_id));
        return result;
    }

    constexpr void set(member_index member_id, bool is_present = true) noexcept {
        assert(member_id < max_members);
        bits_ =
            static_cast<std::uint16_t>((bits_ & ~(1U << member_id)) | (unsigned{is_present} << member_id));
    }
    [[nodiscard]] constexpr bool contains(member_index member_id) const noexcept {
        assert(member_id < max_members);
        return bits_ >> member_id & 1;
    }
    [[nodiscard]] constexpr bool empty() const noexcept { return bits_ == 0; }
    [[nodiscard]] constexpr std::size_t size() const noexcept { return popcount_table[bits_]; }

    friend constexpr member_set operator&(member_set lhs, member_set rhs) noexcept {
        lhs.bits_ &= rhs.bits_;
        return lhs;
    }
    bool operator==(const member_set&) const = default;

private:
    // Without -mpopcnt, std::popcount compiles to a library call.
    static constexpr auto popcount_table = [] {
        std::array<std::uint8_t, 1 << max_members> table{};
        for (unsigned bits = 0; bits < table.size(); ++bits) table[bits] = std::popcount(bits);
        return table;
    }();

    std::uint16_t bits_ = 0;
    static_assert(max_members <= 8 * sizeof bits_);
};

/// A member's index and its group's size. Only tests set `quorum_size`, to inject an undersized quorum.
struct quorum_config {
    member_index self_index = 0;
    std::size_t member_count = 0;
    std::size_t quorum_size = member_count / 2 + 1;

    [[nodiscard]] constexpr bool is_valid() const noexcept {
        return self_index < member_count && member_count <= max_members && quorum_size >= 1 &&
               quorum_size <= member_count;
    }
};

}  // namespace systole::group
