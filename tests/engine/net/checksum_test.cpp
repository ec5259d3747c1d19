#include "engine/net/checksum.hpp"

#include <gtest/gtest.h>

#include <vector>

#include <rapidcheck/gtest.h>

namespace systole::net {
namespace {

RC_GTEST_PROP(checksum, equals_the_sum_taken_word_by_word, (const std::vector<std::uint8_t>& data)) {
    std::uint32_t sum = 0;
    for (std::size_t index = 0; index < data.size(); ++index)
        sum += index % 2 == 0 ? data[index] << 8 : data[index];
    while (sum >> 16 != 0) sum = (sum & 0xffff) + (sum >> 16);
    RC_ASSERT(__builtin_bswap16(fold_sum(compute_ones_complement_sum(data.data(), data.size()))) == sum);
}

}  // namespace
}  // namespace systole::net
