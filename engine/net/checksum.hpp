#pragma once

#include "engine/net/bytes.hpp"

namespace systole::net {

/// Returns the unfolded sum for the Internet checksum. It is independent of byte order (RFC 1071).
[[gnu::always_inline]] inline std::uint64_t compute_ones_complement_sum(const std::uint8_t* data,
                                                                        std::size_t size) noexcept {
    std::uint64_t sum = 0;
#pragma GCC unroll 5
    for (; size >= 8; size -= 8, data += 8)
        sum += std::uint64_t{load<std::uint32_t>(data)} + load<std::uint32_t>(data + 4);
    if (size & 4) sum += load<std::uint32_t>(data), data += 4;
    if (size & 2) sum += load<std::uint16_t>(data), data += 2;
    if (size & 1) sum += *data;
    return sum;
}

/// Folds `sum` to 16 bits. Data that includes a valid checksum gives 0xffff.
inline std::uint16_t fold_sum(std::uint64_t sum) noexcept {
    // A word plus its rotation by half its width has the sum, with end-around carry, in its upper half.
    const auto folded_sum = static_cast<std::uint32_t>((sum + std::rotr(sum, 32)) >> 32);
    return static_cast<std::uint16_t>((folded_sum + std::rotr(folded_sum, 16)) >> 16);
}

inline std::uint16_t finalize_checksum(std::uint64_t sum) noexcept {
    return static_cast<std::uint16_t>(~fold_sum(sum));
}

}  // namespace systole::net
