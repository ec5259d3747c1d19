#pragma once

#include <atomic>
#include <cstdint>

namespace systole::shm {

/// Gives readers, who need no write access, a consistent copy of `relaxed` fields that one thread writes.
///
/// The writer makes the version odd, and a release fence orders its field stores after that. It then makes
/// the version even with a release store. A reader loads the version with acquire, then the fields, and an
/// acquire fence orders its second load of the version after them. If the reader saw any store of a write,
/// the second load therefore returns the odd version or a later one.
class seqlock {
public:
    /// Calls `store_fields` inside the write section. Writer only.
    void write(const auto& store_fields) noexcept {
        const std::uint32_t version = version_.load(std::memory_order_relaxed);
        version_.store(version + 1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_release);
        store_fields();
        version_.store(version + 2, std::memory_order_release);
    }

    /// Calls `load_fields` until no write overlaps it; it must tolerate torn values. Returns false, within
    /// microseconds, if the writer stopped or died during a write.
    [[nodiscard]] bool read(const auto& load_fields) const noexcept {
        for (int attempt = 0; attempt < max_attempts; ++attempt) {
            const std::uint32_t version = version_.load(std::memory_order_acquire);
            if (version % 2 != 0) [[unlikely]] {
                continue;
            }
            load_fields();
            std::atomic_thread_fence(std::memory_order_acquire);
            if (version_.load(std::memory_order_relaxed) == version) return true;
        }
        return false;
    }

private:
    static constexpr int max_attempts = 20'000;  // outlasts an interrupt on the writer's core

    std::atomic<std::uint32_t> version_;
};

static_assert(sizeof(seqlock) == 4);

}  // namespace systole::shm
