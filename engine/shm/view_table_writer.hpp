#pragma once

#include "engine/detect/prefetch.hpp"
#include "engine/os/mapping.hpp"
#include "engine/shm/view_table.hpp"

namespace systole::shm {

/// Appends a view_table to a segment file and writes it. Group thread only.
class view_table_writer {
public:
    /// `file` must outlive the writer. Throws std::system_error if the file cannot grow.
    view_table_writer(const os::descriptor& file, segment_geometry geometry);

    /// Returns the offset of `peer`'s entry, which it adds if needed. Throws std::system_error if the file
    /// cannot grow, and std::length_error if the table is full; the table is then unchanged.
    std::uint32_t find_or_add_entry(std::string_view peer);

    /// Updates the entry at `entry_offset`. `is_failed` takes effect with the next publish_summary().
    void set_verdict(std::uint32_t entry_offset, std::size_t suspecting_count, bool is_failed) noexcept;

    /// Publishes `summary`, with `version` and `publish_time` filled in. Returns whether the version is new.
    bool publish_summary(group_summary summary, instant now) noexcept;

    void set_diagnostic(std::string_view diagnostic) noexcept {
        table_->diagnostic.set(diagnostic_text::from_string(diagnostic));
    }

    [[nodiscard]] const view_table& get_table() const noexcept { return *table_; }

    /// Prefetches the entry at `entry_offset` or, if that is 0 (unknown), the hash bucket of `peer`.
    void prefetch(std::string_view peer, std::uint32_t entry_offset) const noexcept {
        entry_offset != 0 ? prefetch_line(&table_->get_entry(entry_offset))
                          : prefetch_line(&table_->buckets[view_table::get_bucket(peer)]);
    }

private:
    void reserve(std::size_t size);
    view_entry& get_entry(std::uint32_t entry_offset) noexcept {
        return const_cast<view_entry&>(table_->get_entry(entry_offset));
    }

    const os::descriptor* file_;
    std::size_t file_offset_;
    std::size_t reserved_bytes_ = 0;
    os::mapping mapping_;
    view_table* table_;
    group_summary published_summary_;
    bool has_failed_set_changed_ = false;
};

}  // namespace systole::shm
