#include "engine/shm/index_hash_table.hpp"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <vector>

#include <rapidcheck/gtest.h>

namespace systole {

template <class Link>
struct hashed_rows {
    static constexpr std::uint32_t row_count = 16;

    struct row {
        std::uint8_t key;
        Link next;
    };

    std::vector<Link> buckets;
    std::array<row, row_count> rows{};

    index_hash_table<&row::next> get_table() { return {buckets, rows}; }
};

namespace {

/// Each toggle erases a row if it is in the table, and otherwise inserts it with a key.
using row_toggles = std::vector<std::pair<std::uint8_t, std::uint8_t>>;

template <class Link>
void compare_with_multimap(const row_toggles& toggles) {
    constexpr std::uint8_t key_count = 12;
    const auto compute_hash = [](std::uint8_t key) { return std::uint64_t{key} * 0x9e37'79b9'7f4a'7c15; };
    hashed_rows<Link> storage{std::vector<Link>(*rc::gen::element<std::size_t>(1, 3, 4, 16, 17))};
    const auto table = storage.get_table();
    std::multimap<std::uint8_t, std::uint32_t> model;  // equal keys stay in the order of insertion
    for (const auto& toggle : toggles) {
        const std::uint32_t index = toggle.first % storage.row_count;
        std::uint8_t& row_key = storage.rows[index].key;
        if (std::erase_if(model, [&](const auto& entry) { return entry.second == index; }) != 0) {
            table.erase(compute_hash(row_key), index);
        } else {
            row_key = toggle.second % key_count;
            table.insert(compute_hash(row_key), index);
            model.emplace(row_key, index);
        }
        for (std::uint8_t key = 0; key < key_count; ++key) {
            const auto found = table.find(compute_hash(key), [&](std::uint32_t candidate) {
                return storage.rows[candidate].key == key;
            });
            RC_ASSERT(found.has_value() == model.contains(key));
            if (found) RC_ASSERT(*found == std::prev(model.upper_bound(key))->second);
        }
    }
}

RC_GTEST_PROP(index_hash_table, matches_a_multimap_with_plain_links, (const row_toggles& toggles)) {
    compare_with_multimap<std::uint32_t>(toggles);
}

RC_GTEST_PROP(index_hash_table, matches_a_multimap_with_relaxed_links, (const row_toggles& toggles)) {
    compare_with_multimap<shm::relaxed<std::uint32_t>>(toggles);
}

RC_GTEST_PROP(index_hash_table, find_terminates_and_stays_in_range_with_corrupt_links, (std::uint64_t hash)) {
    using link = shm::relaxed<std::uint32_t>;
    hashed_rows<link> storage{std::vector<link>(3)};
    // Mostly valid links, so that cycles are common.
    const auto link_generator = rc::gen::weightedOneOf<std::uint32_t>(
        {{8, rc::gen::resize(100, rc::gen::inRange<std::uint32_t>(0, storage.row_count + 2))},
         {1, rc::gen::arbitrary<std::uint32_t>()}});
    for (link& bucket : storage.buckets) bucket.set(*link_generator);
    for (auto& row : storage.rows) row.next.set(*link_generator);

    std::vector<std::uint32_t> visited_indexes;
    const auto found = storage.get_table().find(hash, [&](std::uint32_t index) {
        visited_indexes.push_back(index);
        return visited_indexes.size() > storage.row_count;  // ends a search that is not bounded
    });
    RC_ASSERT(!found.has_value());
    for (const std::uint32_t index : visited_indexes) RC_ASSERT(index < storage.row_count);
}

}  // namespace
}  // namespace systole
