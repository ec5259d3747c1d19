#pragma once

#include <array>

#include "tests/fuzz/input.hpp"

namespace systole::fuzz {

/// A fuzz target for one input interface. `run` throws or crashes if the input exposes a bug.
struct target {
    std::string_view name;
    void (*run)(input_reader);
    std::vector<input_builder> (*make_seeds)();
};

extern const target frames_target, native_target, bfd_target, group_target, control_target, detector_target,
    segment_target, trace_target;

inline constexpr std::array targets{&frames_target,  &native_target,   &bfd_target,     &group_target,
                                    &control_target, &detector_target, &segment_target, &trace_target};

struct property_violation : std::logic_error {
    using std::logic_error::logic_error;
};

/// Throws property_violation with the text `property` unless `condition` holds.
inline void require(bool condition, const char* property) {
    if (!condition) throw property_violation{property};
}

}  // namespace systole::fuzz
