#pragma once

#include <chrono>
#include <ctime>

namespace systole {

using namespace std::chrono_literals;

using duration = std::chrono::nanoseconds;

/// A point on CLOCK_MONOTONIC. No verdict depends on the wall clock.
using instant = std::chrono::time_point<std::chrono::steady_clock, duration>;

/// A point on a shard's observation_clock, which pauses while the shard cannot receive. Timeouts use it.
struct observed_clock {};
using observed_instant = std::chrono::time_point<observed_clock, duration>;

inline instant monotonic_now() noexcept { return std::chrono::steady_clock::now(); }

template <class Clock>
constexpr std::int64_t to_nanoseconds(std::chrono::time_point<Clock, duration> point) noexcept {
    return point.time_since_epoch().count();
}

constexpr timespec to_timespec(duration span) noexcept { return {span / 1s, (span % 1s).count()}; }
constexpr duration from_timespec(timespec time) noexcept { return time.tv_sec * 1s + time.tv_nsec * 1ns; }

/// Reads a clock that std::chrono lacks, such as CLOCK_THREAD_CPUTIME_ID.
inline duration read_clock(clockid_t clock) noexcept {
    timespec time{};
    clock_gettime(clock, &time);
    return from_timespec(time);
}

/// Convert to and from floating-point nanoseconds, the unit of all statistics.
constexpr double to_real(duration span) noexcept { return static_cast<double>(span.count()); }
constexpr duration from_real(double nanoseconds) noexcept {
    return duration{static_cast<std::int64_t>(nanoseconds)};
}

}  // namespace systole
