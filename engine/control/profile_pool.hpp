#pragma once

#include <map>
#include <memory>

#include "engine/control/profile.hpp"

namespace systole {

/// A reference to a profile and to one of its windows.
struct profile_ref {
    static constexpr std::uint32_t no_window = ~0U;

    std::uint32_t profile_index;
    std::uint32_t window_index;

    bool operator==(const profile_ref&) const = default;
};

/// Keeps one profile for each key, for as long as it is referenced. Control thread only.
class profile_pool {
public:
    /// Returns a new reference, which has no window yet. Throws std::invalid_argument for a bad detector.
    profile_ref acquire_profile(const profile::key& profile_key) {
        auto iterator = index_by_key_.find(profile_key);
        if (iterator == index_by_key_.end()) {
            auto new_profile = std::make_unique<profile>(profile_key);
            if (free_indexes_.empty()) {
                free_indexes_.push_back(static_cast<std::uint32_t>(entries_.size()));
                entries_.emplace_back();
            }
            iterator = index_by_key_.emplace(profile_key, free_indexes_.back()).first;
            free_indexes_.pop_back();
            entries_[iterator->second].shared_profile = std::move(new_profile);
        }
        ++entries_[iterator->second].reference_count;
        return {iterator->second, profile_ref::no_window};
    }

    /// No shard may still use the profile or the window through `reference`.
    void release_profile(profile_ref reference) {
        entry& pool_entry = entries_[reference.profile_index];
        assert(pool_entry.reference_count > 0);
        if (--pool_entry.reference_count > 0) {
            if (reference.window_index != profile_ref::no_window)
                pool_entry.shared_profile->release_window(reference.window_index);
            return;
        }
        index_by_key_.erase(pool_entry.shared_profile->get_key());
        pool_entry.shared_profile.reset();
        free_indexes_.push_back(reference.profile_index);
    }

    profile& operator[](profile_ref reference) const noexcept {
        return *entries_[reference.profile_index].shared_profile;
    }

    /// The memory that `peer_count` more references to `profile_key` would take.
    [[nodiscard]] os::memory_requirement compute_memory_need(const profile::key& profile_key,
                                                             std::size_t peer_count) const {
        const auto iterator = index_by_key_.find(profile_key);
        return iterator != index_by_key_.end()
                   ? entries_[iterator->second].shared_profile->compute_memory_need(peer_count)
                   : profile{profile_key}.compute_memory_need(peer_count);
    }

    [[nodiscard]] std::size_t size() const noexcept { return index_by_key_.size(); }

private:
    struct entry {
        std::unique_ptr<profile> shared_profile;  // shards point into it
        std::size_t reference_count = 0;
    };

    std::vector<entry> entries_;
    std::vector<std::uint32_t> free_indexes_;
    std::map<profile::key, std::uint32_t> index_by_key_;
};

/// Owns one reference, or none, and releases it on destruction. The pool must outlive it.
class profile_reservation {
public:
    profile_reservation() = default;
    profile_reservation(profile_pool& pool, profile_ref reference) noexcept
        : pool_{&pool}, reference_{reference} {}
    profile_reservation(profile_reservation&& other) noexcept
        : pool_{std::exchange(other.pool_, nullptr)}, reference_{other.reference_} {}
    profile_reservation& operator=(profile_reservation&& other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(reference_, other.reference_);
        return *this;
    }
    ~profile_reservation() {
        if (pool_ != nullptr) pool_->release_profile(reference_);
    }

    explicit operator bool() const noexcept { return pool_ != nullptr; }

    [[nodiscard]] const profile& get_profile() const noexcept { return (*pool_)[reference_]; }
    [[nodiscard]] bool has_window() const noexcept {
        return reference_.window_index != profile_ref::no_window;
    }

    /// Throws std::system_error if the profile has no free window and memory cannot be mapped.
    void allocate_window() {
        assert(!has_window());
        reference_.window_index = (*pool_)[reference_].allocate_window();
    }

    /// Transfers ownership of the reference to the caller, which must release it.
    profile_ref detach() noexcept {
        assert(pool_ != nullptr && has_window());
        pool_ = nullptr;
        return reference_;
    }

private:
    profile_pool* pool_ = nullptr;
    profile_ref reference_{};
};

}  // namespace systole
