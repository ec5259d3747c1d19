#pragma once

#include <cstddef>

namespace systole {

/// Calls `visit` for each of `items`, and `prefetch` a fixed distance ahead. Prefetching all items first
/// would not work: the CPU drops prefetches when too many are outstanding.
[[gnu::always_inline]] inline void for_each_with_prefetch(const auto& items, const auto& prefetch,
                                                          const auto& visit) {
    constexpr std::size_t prefetch_distance = 12;
    for (std::size_t index = 0; index < prefetch_distance && index < items.size(); ++index)
        prefetch(items[index]);
    for (std::size_t index = 0; index < items.size(); ++index) {
        if (index + prefetch_distance < items.size()) prefetch(items[index + prefetch_distance]);
        visit(items[index]);
    }
}

}  // namespace systole
