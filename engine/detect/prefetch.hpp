#pragma once

namespace systole {

/// Prefetches the cache line at `address` for writing. GCC treats a function that only prefetches as having
/// no side effect and deletes calls to it; the empty asm statement prevents that.
[[gnu::always_inline]] inline void prefetch_line(const void* address) noexcept {
    __builtin_prefetch(address, 1);
    asm volatile("");
}

}  // namespace systole
