#pragma once

#include "engine/os/mapping.hpp"
#include "engine/shm/layout.hpp"

namespace systole::shm {

/// A segment in private memory, for the load generator, simulations and benchmarks.
class private_segment {
public:
    explicit private_segment(segment_geometry geometry)
        : mapping_{os::mapping::make_zeroed(segment::compute_size(geometry))},
          segment_{mapping_.data(), geometry} {}

    [[nodiscard]] const segment& get_segment() const noexcept { return segment_; }

private:
    os::mapping mapping_;
    segment segment_;
};

}  // namespace systole::shm
