#pragma once

#include <bit>
#include <optional>

#include "engine/os/mapping.hpp"
#include "engine/protocols/bfd/settings.hpp"
#include "engine/shm/index_hash_table.hpp"

namespace systole {

/// Finds the session for a packet whose Your Discriminator is 0, by its addresses, port and interface. Only
/// the constructor allocates. Poll thread only.
class bfd_path_index {
public:
    struct key {
        net::endpoint remote;
        net::ip_address local;
        std::uint32_t ifindex;

        /// Fields that `path` leaves unspecified are zero.
        static key from_path(const bfd_path& path) noexcept {
            return {{path.is_point_to_point ? net::ip_address{} : path.remote.address, path.remote.port},
                    path.local.is_wildcard() ? net::ip_address{} : path.local,
                    path.ifindex};
        }

        bool operator==(const key&) const = default;

        struct hash {
            std::size_t operator()(const key& session_key) const noexcept {
                return session_key.remote.address.hash(session_key.local.hash(
                    std::uint64_t{session_key.ifindex} << 16 | session_key.remote.port));
            }
        };
    };

    explicit bfd_path_index(std::size_t slot_count)
        : entries_{slot_count}, buckets_{std::bit_ceil(slot_count)} {}

    /// `slot` must not be in the index.
    void add(std::uint32_t slot, const bfd_path& path) noexcept {
        entries_[slot].session_key = key::from_path(path);
        get_hash_table().insert(key::hash{}(entries_[slot].session_key), slot);
    }

    /// `slot` must be in the index.
    void remove(std::uint32_t slot) noexcept {
        get_hash_table().erase(key::hash{}(entries_[slot].session_key), slot);
    }

    /// Returns the slot of the most specific path that matches `datagram`, or nullopt.
    [[nodiscard]] std::optional<std::uint32_t> find(const net::rx_datagram& datagram) const noexcept {
        for (const net::ip_address& remote : {datagram.from.address, net::ip_address{}}) {
            for (const net::ip_address& local : {datagram.to.address, net::ip_address{}}) {
                for (const std::uint32_t ifindex : {std::uint32_t{datagram.ifindex}, 0U}) {
                    if (const auto slot = find({{remote, datagram.to.port}, local, ifindex})) return slot;
                }
            }
        }
        return std::nullopt;
    }

private:
    struct entry {
        key session_key;
        std::uint32_t next_in_bucket;
    };

    [[nodiscard]] std::optional<std::uint32_t> find(const key& session_key) const noexcept {
        return get_hash_table().find(key::hash{}(session_key), [&](std::uint32_t slot) {
            return entries_[slot].session_key == session_key;
        });
    }

    [[nodiscard]] index_hash_table<&entry::next_in_bucket> get_hash_table() const noexcept {
        return {buckets_.to_span(), entries_.to_span()};
    }

    os::page_array<entry> entries_;
    os::page_array<std::uint32_t> buckets_;
};

}  // namespace systole
