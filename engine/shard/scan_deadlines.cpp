#include "engine/shard/scan_deadlines.hpp"

#include <cassert>

// Highway compiles this file once for each instruction set and dispatches at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/shard/scan_deadlines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace systole::HWY_NAMESPACE {

deadline_scan scan(const std::int64_t* deadlines, std::int64_t now) {
    namespace hn = hwy::HWY_NAMESPACE;
    const hn::CappedTag<std::int64_t, 8> lanes;
    const auto no_deadline = hn::Set(lanes, INT64_MAX);
    const auto after_now = hn::Set(lanes, now + 1);
    auto earliest = no_deadline;
    std::uint64_t due_mask = 0;
    for (std::size_t index = 0; index < 64; index += hn::Lanes(lanes)) {
        const auto values = hn::Load(lanes, deadlines + index);
        const auto is_due = hn::Lt(values, after_now);
        std::uint8_t bits[8];
        hn::StoreMaskBits(lanes, is_due, bits);
        due_mask |= std::uint64_t{bits[0]} << index;
        earliest = hn::Min(earliest, hn::IfThenElse(is_due, no_deadline, values));
    }
    return {due_mask, hn::GetLane(hn::MinOfLanes(lanes, earliest))};
}

}  // namespace systole::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace systole {

HWY_EXPORT(scan);

deadline_scan scan_deadlines(const std::int64_t* deadlines, std::int64_t now) noexcept {
    assert(reinterpret_cast<std::uintptr_t>(deadlines) % 64 == 0 && now < INT64_MAX);
    return HWY_DYNAMIC_DISPATCH(scan)(deadlines, now);
}

}  // namespace systole
#endif
