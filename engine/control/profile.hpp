#pragma once

#include <cassert>
#include <vector>

#include "engine/detect/detector.hpp"
#include "engine/os/mapping.hpp"
#include "engine/os/memory.hpp"
#include "engine/protocols/peer_settings.hpp"

namespace systole {

/// The detector settings that many peers share, and the storage of their sample windows. Control thread only.
class profile {
public:
    struct key {
        duration interval;
        std::string detector;
        std::uint8_t speedup;
        bool watches_services;

        static key from_settings(const peer_settings& peer) {
            return {peer.interval, peer.detector, peer.speedup, peer.watches_services};
        }

        auto operator<=>(const key&) const = default;
    };

    /// Throws std::invalid_argument if `profile_key.detector` is not a valid detector spec.
    explicit profile(const key& profile_key)
        : key_{profile_key}, spec_{profile_key.detector, profile_key.interval} {}

    [[nodiscard]] const key& get_key() const noexcept { return key_; }

    [[nodiscard]] const detect::spec& get_spec() const noexcept { return spec_; }

    /// The memory that allocating `window_count` more windows would take.
    [[nodiscard]] os::memory_requirement compute_memory_need(std::size_t window_count) const noexcept {
        const std::size_t window_bytes = spec_.window() * sizeof(std::uint32_t);
        const std::size_t new_window_count = window_count - std::min(window_count, free_windows_.size());
        os::memory_requirement requirement{.resident_bytes = new_window_count * window_bytes,
                                           .mapped_bytes = 0};
        for (std::size_t chunk_index = chunks_.size();
             window_bytes > 0 && (1UL << chunk_index) <= allocated_count_ + new_window_count; ++chunk_index)
            requirement.mapped_bytes += os::mapping::compute_zeroed_size(window_bytes << chunk_index);
        return requirement;
    }

    [[nodiscard]] bool has_free_window() const noexcept { return !free_windows_.empty(); }

    /// Returns the index of an unused window. Throws std::system_error if memory cannot be mapped.
    std::uint32_t allocate_window() {
        if (spec_.window() == 0) return 0;
        if (!free_windows_.empty()) {
            const std::uint32_t window_index = free_windows_.back();
            free_windows_.pop_back();
            return window_index;
        }
        if (get_chunk_index(allocated_count_) == chunks_.size())
            chunks_.emplace_back(std::size_t{spec_.window()} << chunks_.size());
        std::ranges::fill(get_window(allocated_count_), 0);  // so that the poll thread takes no page fault
        return allocated_count_++;
    }

    void release_window(std::uint32_t window_index) {
        assert(spec_.window() == 0 || window_index < allocated_count_);
        if (spec_.window() > 0) free_windows_.push_back(window_index);
    }

    [[nodiscard]] std::span<std::uint32_t> get_window(std::uint32_t window_index) const noexcept {
        if (spec_.window() == 0) return {};
        const std::size_t index_in_chunk = window_index + 1 - std::bit_floor(window_index + 1);
        return chunks_[get_chunk_index(window_index)].to_span().subspan(index_in_chunk * spec_.window(),
                                                                        spec_.window());
    }

private:
    // Chunks double in size and never move, as shards hold pointers into them.
    static std::size_t get_chunk_index(std::uint32_t window_index) noexcept {
        return std::bit_width(window_index + 1) - 1;
    }

    key key_;
    detect::spec spec_;
    std::vector<os::page_array<std::uint32_t>> chunks_;
    std::vector<std::uint32_t> free_windows_;
    std::uint32_t allocated_count_ = 0;
};

}  // namespace systole
