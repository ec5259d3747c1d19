#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "engine/shm/layout.hpp"

// The group's view in shared memory. It follows the segment in the same file, and only the group thread
// writes it.
//
// Entries are appended and never moved or removed, so lookups need no lock. The writer publishes a view by
// updating the entries first and the summary last. Each entry records the version in which its `is_failed`
// last changed. A reader that sees the same summary version before and after reading entries has therefore
// read exactly that view, even while the next one was being written.
namespace systole::shm {

struct group_summary {
    std::uint64_t version = 0;  ///< the number of views published in this table
    std::uint64_t epoch = 0;
    instant publish_time;  ///< of this version
    instant expiry_time;   ///< the view is stale from this time on
    std::uint32_t member_count = 0;
    std::uint32_t voter_count = 0;
    name_text leader;
};

static_assert(sizeof(group_summary) == 120 && offsetof(group_summary, epoch) == 8 &&
              offsetof(group_summary, publish_time) == 16 && offsetof(group_summary, expiry_time) == 24 &&
              offsetof(group_summary, member_count) == 32 && offsetof(group_summary, voter_count) == 36 &&
              offsetof(group_summary, leader) == 40);

/// Why this member cannot vote or does not know the latest view, and the remedy.
using diagnostic_text = fixed_text<512>;

struct group_verdict {
    std::uint64_t change_version : 55;
    std::uint64_t is_failed : 1;
    std::uint64_t suspecting_count : 8;

    /// Returns `is_failed` as of view `version`, which must be the latest published version.
    [[nodiscard]] bool is_failed_in(std::uint64_t version) const noexcept {
        return (is_failed != 0) == (change_version <= version);
    }
};

/// Followed by the name, padded to 8 bytes. Only `verdict` changes once the entry is reachable.
struct view_entry {
    relaxed<group_verdict> verdict;
    std::uint32_t next;  ///< the offset of the next entry in the bucket, which is lower; 0 at the end
    std::uint32_t name_length;

    [[nodiscard]] std::string_view get_name() const noexcept {
        return {reinterpret_cast<const char*>(this + 1),
                std::min<std::size_t>(name_length, net::max_name_length)};
    }
    static constexpr std::uint32_t compute_size(std::string_view name) noexcept {
        return static_cast<std::uint32_t>(sizeof(view_entry) + (name.size() + 7) / 8 * 8);
    }
};

static_assert(sizeof(view_entry) == 16 && offsetof(view_entry, next) == 8 &&
              offsetof(view_entry, name_length) == 12);

/// Two seqlocked copies of a value, so that one is readable even if the writer dies during a write.
template <class Value>
class dual_seqlock {
public:
    void set(const Value& value) noexcept {
        for (copy& replica : copies_) replica.lock.write([&] { replica.value.set(value); });
    }

    [[nodiscard]] std::optional<Value> get() const noexcept {
        Value value;
        for (const copy& replica : copies_)
            if (replica.lock.read([&] { value = replica.value.get(); })) return value;
        return std::nullopt;
    }

private:
    struct copy {
        seqlock lock;
        relaxed_words<Value> value;
    };
    std::array<copy, 2> copies_;
};

/// The table's header. Entries follow it, and their offsets count bytes from its start.
struct view_table {
    /// The table's size in the file, which is sparse until used. No accepted offset can lead a reader past
    /// the end of the file.
    static constexpr std::size_t max_bytes = 256 << 20;

    /// Returns the table's offset in the segment file. The file of a node without a group ends before it.
    static std::size_t compute_offset(segment_geometry geometry) noexcept {
        return (segment::compute_size(geometry) | 0xffff) + 1;
    }

    dual_seqlock<group_summary> summary;
    dual_seqlock<diagnostic_text> diagnostic;

    /// Stored with release once an entry is complete, `end_offset` first, and loaded with acquire.
    std::atomic<std::uint32_t> end_offset;
    std::array<std::atomic<std::uint32_t>, 1 << 18> buckets;

    static std::size_t get_bucket(std::string_view name) noexcept {
        return net::hash_name(name) % std::tuple_size_v<decltype(buckets)>;
    }

    [[nodiscard]] const view_entry& get_entry(std::uint32_t entry_offset) const noexcept {
        return *reinterpret_cast<const view_entry*>(reinterpret_cast<const char*>(this) + entry_offset);
    }

    static constexpr bool can_hold_entry(std::uint32_t entry_offset) noexcept {
        return entry_offset >= sizeof(view_table) && entry_offset % alignof(view_entry) == 0 &&
               entry_offset + sizeof(view_entry) + net::max_name_length <= max_bytes;
    }

    /// Returns null if the group never suspected `name`. Offsets must decrease, so a corrupt chain ends.
    [[nodiscard]] const view_entry* find(std::string_view name) const noexcept {
        std::uint32_t entry_offset = buckets[get_bucket(name)].load(std::memory_order_acquire);
        for (std::uint32_t offset_limit = end_offset.load(std::memory_order_acquire);
             can_hold_entry(entry_offset) && entry_offset < offset_limit;) {
            const view_entry& entry = get_entry(entry_offset);
            if (entry.get_name() == name) return &entry;
            offset_limit = std::exchange(entry_offset, entry.next);
        }
        return nullptr;
    }

    /// Calls `visit` for each entry that has a valid name.
    void for_each(auto&& visit) const {
        const std::uint32_t offset_limit = end_offset.load(std::memory_order_acquire);
        for (std::uint32_t entry_offset = sizeof(view_table);
             can_hold_entry(entry_offset) && entry_offset < offset_limit;) {
            const view_entry& entry = get_entry(entry_offset);
            if (entry.name_length == 0) return;  // `end_offset` is corrupt
            if (net::is_peer_name(entry.get_name())) visit(entry);
            entry_offset += view_entry::compute_size(entry.get_name());
        }
    }

    /// Calls `read_entries(version)` and returns that version's summary. Returns nullopt if another version
    /// was published meanwhile, or the summary is unreadable.
    [[nodiscard]] std::optional<group_summary> read_view(const auto& read_entries) const {
        const auto summary_before = summary.get();
        if (!summary_before) return std::nullopt;
        read_entries(summary_before->version);
        // Pairs with the release fence that begins the write of a summary's second copy: after seeing an
        // entry stored later than that fence, this thread sees that summary or a later one.
        std::atomic_thread_fence(std::memory_order_acquire);
        const auto summary_after = summary.get();
        return summary_after && summary_after->version == summary_before->version ? summary_after
                                                                                  : std::nullopt;
    }
};

static_assert(sizeof(view_table) == 1304 + (4 << 18) && offsetof(view_table, diagnostic) == 256 &&
              offsetof(view_table, end_offset) == 1296 && offsetof(view_table, buckets) == 1300);

}  // namespace systole::shm
