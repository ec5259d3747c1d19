#pragma once

#include <cstdint>

namespace systole {

struct deadline_scan {
    std::uint64_t due_mask;         ///< bit i is set if deadline i is at or before `now`
    std::int64_t earliest_pending;  ///< the earliest deadline after `now`, or INT64_MAX
};

/// Compares 64 `deadlines`, aligned to 64 bytes, with `now`, using the widest SIMD instructions available.
deadline_scan scan_deadlines(const std::int64_t* deadlines, std::int64_t now) noexcept;

}  // namespace systole
