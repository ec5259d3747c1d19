#pragma once

#include <array>
#include <cassert>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "engine/detect/prefetch.hpp"
#include "engine/group/name_list.hpp"

namespace systole::group {

/// A chained hash table from peer name to `Value`. A row's index is stable until it is erased, but `update`
/// invalidates references to rows.
///
/// When half of a large fleet fails at once, cache misses in this table dominate the group's CPU time. So
/// lookups are batched and prefetched to overlap their misses, which library hash tables do not support.
template <class Value>
class name_table {
public:
    using row_index = std::uint32_t;

    struct alignas(64) row : Value {
        row_index next_index = 0;  // next row in the bucket's chain or in the free list
        std::uint32_t hash = 0;
        std::string name;  // empty if the row is free
    };

    static_assert(sizeof(row) == 64, "a row must occupy exactly one cache line");

    row& operator[](row_index index) noexcept { return rows_[index]; }
    const row& operator[](row_index index) const noexcept { return rows_[index]; }
    [[nodiscard]] row_index get_index(const row& table_row) const noexcept {
        return static_cast<row_index>(&table_row - rows_.data());
    }

    /// Returns the row of `name`, or row 0, which holds a default `Value`, if there is none.
    [[nodiscard]] const row& find(std::string_view name) const noexcept {
        return rows_[find(name, compute_hash(name))];
    }

    /// Calls `visit(row, verdict)` for each of `entries`, in order. Adds a row for each new name.
    void update(const name_list& entries, auto&& visit) {
        struct lookup {
            std::string_view name;
            std::uint32_t hash;
            verdict peer_verdict;
        };
        std::array<lookup, 32> batch;
        std::size_t batch_size = 0;
        const auto flush_batch = [&] {
            const auto pending_lookups = std::span{batch}.first(std::exchange(batch_size, 0));
            for (const lookup& entry : pending_lookups) prefetch_row(get_bucket(entry.hash));
            for (const lookup& entry : pending_lookups) {
                const row& head = rows_[get_bucket(entry.hash)];
                head.hash == entry.hash ? prefetch_line(head.name.data()) : prefetch_row(head.next_index);
            }
            for (const lookup& entry : pending_lookups) {
                const row_index found_index = find(entry.name, entry.hash);
                visit(found_index != 0 ? rows_[found_index] : add(entry.name, entry.hash),
                      entry.peer_verdict);
            }
        };
        entries.for_each([&](std::string_view name, verdict peer_verdict) {
            const lookup& new_entry = batch[batch_size++] = {name, compute_hash(name), peer_verdict};
            prefetch_line(&get_bucket(new_entry.hash));
            if (batch_size == batch.size()) flush_batch();
        });
        flush_batch();
    }

    /// Calls `visit(row)` for each of `indexes`, and `prefetch_entry(row)` `prefetch_distance` rows earlier.
    void for_each(std::span<const row_index> indexes, auto&& visit, auto&& prefetch_entry) {
        constexpr std::size_t prefetch_distance = 16;
        for (std::size_t position = 0; position < indexes.size(); ++position) {
            if (position + 2 * prefetch_distance < indexes.size())
                prefetch_row(indexes[position + 2 * prefetch_distance]);
            if (position + prefetch_distance < indexes.size())
                prefetch_entry(rows_[indexes[position + prefetch_distance]]);
            visit(rows_[indexes[position]]);
        }
    }
    void for_each(std::span<const row_index> indexes, auto&& visit) {
        for_each(indexes, visit, [](const row&) {});
    }

    /// Returns all rows, including free ones, which hold a default `Value`.
    [[nodiscard]] std::span<row> get_rows() noexcept { return rows_; }
    [[nodiscard]] std::span<const row> get_rows() const noexcept { return rows_; }

    void erase(row& removed_row) noexcept {
        assert(!removed_row.name.empty());  // a free row is in no chain
        row_index* chain_link = &get_bucket(removed_row.hash);
        while (*chain_link != get_index(removed_row)) chain_link = &rows_[*chain_link].next_index;
        *chain_link = removed_row.next_index;
        removed_row = {.next_index = std::exchange(first_free_index_, get_index(removed_row))};
    }

private:
    static std::uint32_t compute_hash(std::string_view name) noexcept {
        return static_cast<std::uint32_t>(std::hash<std::string_view>{}(name));
    }
    row_index& get_bucket(std::uint32_t hash) noexcept { return buckets_[hash & (buckets_.size() - 1)]; }

    void prefetch_row(row_index index) const noexcept { prefetch_line(&rows_[index]); }

    /// Avoids libc's memcmp, whose vector loads read past a short name and so miss on the next cache line.
    static bool is_same_name(std::string_view lhs, std::string_view rhs) noexcept {
        const auto is_same_word = [&](std::size_t offset) {
            return std::memcmp(&lhs[offset], &rhs[offset], 8) == 0;
        };
        const bool is_two_words = lhs.size() == rhs.size() && lhs.size() >= 8 && lhs.size() <= 16;
        return is_two_words ? is_same_word(0) && is_same_word(lhs.size() - 8) : lhs == rhs;
    }

    [[nodiscard]] row_index find(std::string_view name, std::uint32_t hash) const noexcept {
        row_index index = buckets_[hash & (buckets_.size() - 1)];
        while (index != 0 && (rows_[index].hash != hash || !is_same_name(rows_[index].name, name)))
            index = rows_[index].next_index;
        return index;
    }

    row& add(std::string_view name, std::uint32_t hash) {
        assert(!name.empty() && find(name, hash) == 0);
        if (first_free_index_ == 0 && 2 * rows_.size() > buckets_.size()) {
            buckets_.assign(2 * buckets_.size(), 0);
            for (row& entry : get_rows().subspan(1)) link_row(entry);
        }
        row& new_entry = first_free_index_ != 0
                             ? rows_[std::exchange(first_free_index_, rows_[first_free_index_].next_index)]
                             : rows_.emplace_back();
        new_entry.name = name;
        new_entry.hash = hash;
        link_row(new_entry);
        return new_entry;
    }

    void link_row(row& table_row) noexcept {
        table_row.next_index = std::exchange(get_bucket(table_row.hash), get_index(table_row));
    }

    std::vector<row> rows_{1};  // row 0 is a sentinel that terminates each chain
    std::vector<row_index> buckets_ = std::vector<row_index>(16);
    row_index first_free_index_ = 0;
};

}  // namespace systole::group
