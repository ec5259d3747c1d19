#pragma once

#include <cassert>
#include <cstdint>
#include <optional>
#include <span>

#include "engine/shm/relaxed.hpp"

namespace systole {

template <auto Next>
class index_hash_table;

/// A chained hash table of indexes into an array of rows. It is a view: the caller owns the rows and the
/// buckets, computes the hashes and compares the keys. It never allocates.
///
/// A link is a row's index plus one, or 0 at the end of a chain, so zeroed memory is an empty table. Each
/// row holds its own link, in the member `Next`, so following a chain touches no memory but the rows.
///
/// `Link` is std::uint32_t in private memory, or shm::relaxed<std::uint32_t> where other threads search while
/// one writes. The table adds no memory ordering: a search that overlaps a write may miss a row, so put
/// both in a seqlock.
template <class Row, class Link, Link Row::* Next>
class index_hash_table<Next> {
public:
    /// Any number of `buckets` above zero works; a power of two avoids a division.
    index_hash_table(std::span<Link> buckets, std::span<Row> rows) noexcept
        : buckets_{buckets}, rows_{rows} {}

    [[nodiscard]] Link& get_bucket(std::uint64_t hash) const noexcept {
        assert(!buckets_.empty());
        const std::size_t count = buckets_.size();
        return buckets_[(count & (count - 1)) == 0 ? hash & (count - 1) : hash % count];
    }

    /// Returns the most recently inserted index in the chain of `hash` for which `is_match(index)` is true.
    /// Even with corrupt links, it passes only valid indexes and makes no more calls than there are rows.
    [[nodiscard]] std::optional<std::uint32_t> find(std::uint64_t hash, const auto& is_match) const noexcept {
        std::uint32_t index = load_link(get_bucket(hash)) - 1;  // the end of a chain wraps out of range
        for (std::size_t remaining_count = rows_.size(); index < rows_.size() && remaining_count > 0;
             --remaining_count) {
            if (is_match(index)) return index;
            index = load_link(rows_[index].*Next) - 1;
        }
        return std::nullopt;
    }

    /// Adds `index`, which must not be in the table.
    void insert(std::uint64_t hash, std::uint32_t index) const noexcept {
        Link& bucket = get_bucket(hash);
        assert(index < rows_.size() && load_link(bucket) != index + 1);
        store_link(rows_[index].*Next, load_link(bucket));
        store_link(bucket, index + 1);
    }

    /// Removes `index`, which must have been inserted with `hash`. The row's own link is left unchanged, and
    /// is the caller's to reuse.
    void erase(std::uint64_t hash, std::uint32_t index) const noexcept { unlink(find_link(hash, index)); }

    /// Returns the link to `index`. It is the read-only half of erase(), which needs no write section.
    [[nodiscard]] Link& find_link(std::uint64_t hash, std::uint32_t index) const noexcept {
        Link* link = &get_bucket(hash);
        while (load_link(*link) != index + 1) link = &get_next_link(*link);
        return *link;
    }

    /// The writing half of erase(): removes the row that `link` points to, with one store.
    void unlink(Link& link) const noexcept { store_link(link, load_link(get_next_link(link))); }

private:
    static std::uint32_t load_link(std::uint32_t link) noexcept { return link; }
    static std::uint32_t load_link(const shm::relaxed<std::uint32_t>& link) noexcept { return link.get(); }
    static void store_link(std::uint32_t& link, std::uint32_t value) noexcept { link = value; }
    static void store_link(shm::relaxed<std::uint32_t>& link, std::uint32_t value) noexcept {
        link.set(value);
    }

    [[nodiscard]] Link& get_next_link(const Link& link) const noexcept {
        assert(load_link(link) - 1 < rows_.size());
        return rows_[load_link(link) - 1].*Next;
    }

    std::span<Link> buckets_;
    std::span<Row> rows_;
};

}  // namespace systole
