#pragma once

#include <cassert>
#include <optional>

#include "engine/detect/prefetch.hpp"
#include "engine/shm/index_hash_table.hpp"
#include "engine/shm/layout.hpp"

// Finds peers by name through a hash table in the segment. Only the control thread inserts and erases; any
// thread or process may search.
namespace systole::shm {

/// Returns nullopt if the writer stopped during an update of the label.
inline std::optional<peer_label> read_label(const segment& node_segment, slot_id slot) noexcept {
    return node_segment.get_detail(slot).read_label();
}

inline index_hash_table<&peer_detail::next> get_name_index(const segment& node_segment) noexcept {
    return {node_segment.buckets, node_segment.details};
}

inline void prefetch_name(const segment& node_segment, std::string_view name) noexcept {
    prefetch_line(&get_name_index(node_segment).get_bucket(net::hash_name(name)));
}

struct peer_entry {
    slot_id slot;
    peer_label label;
};

/// Returns nullopt if no listed peer has `name`. It terminates on a corrupt segment.
inline std::optional<peer_entry> find_peer(const segment& node_segment, std::string_view name) noexcept {
    std::optional<peer_entry> result;
    const auto is_match = [&](std::uint32_t index) {
        const auto label = read_label(node_segment, slot_id{index});
        if (label && label->is_listed && label->name.view() == name) result = {slot_id{index}, *label};
        return result.has_value();
    };
    // A match is valid by itself, because each label has its own seqlock. `index_lock` only repeats a search
    // that may have missed because its chain changed.
    (void)node_segment.header->index_lock.read([&] {
        if (!result) (void)get_name_index(node_segment).find(net::hash_name(name), is_match);
    });
    return result;
}

/// Returns the first listed peer at or after slot `cursor` and advances `cursor` past it; nullopt at the end.
inline std::optional<peer_entry> find_next_peer(const segment& node_segment, std::uint32_t& cursor) noexcept {
    while (cursor < node_segment.details.size()) {
        const slot_id slot{cursor++};
        const auto label = read_label(node_segment, slot);
        if (label && label->is_listed && net::is_peer_name(label->name.view()))
            return peer_entry{slot, *label};
    }
    return std::nullopt;
}

/// Writes `label` to `slot`, which must not be listed, and adds it to the name index.
inline void insert_peer(const segment& node_segment, slot_id slot, const peer_label& label) noexcept {
    assert(label.is_listed);
    peer_detail& detail = node_segment.get_detail(slot);
    const std::uint32_t hash = net::hash_name(label.name.view());

    detail.lock.write([&] { detail.label.set(label); });
    node_segment.header->index_lock.write(
        [&] { get_name_index(node_segment).insert(hash, static_cast<std::uint32_t>(slot)); });
}

/// Unlists `slot`, which must be listed. Its label stays readable until the slot is reused.
inline void erase_peer(const segment& node_segment, slot_id slot) noexcept {
    peer_detail& detail = node_segment.get_detail(slot);
    peer_label label = detail.label.get();
    const auto name_index = get_name_index(node_segment);
    auto& link = name_index.find_link(net::hash_name(label.name.view()), static_cast<std::uint32_t>(slot));
    node_segment.header->index_lock.write([&] { name_index.unlink(link); });
    label.is_listed = 0;
    detail.lock.write([&] { detail.label.set(label); });
}

}  // namespace systole::shm
