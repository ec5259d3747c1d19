#pragma once

#include <array>
#include <cassert>
#include <span>
#include <string_view>

#include "engine/net/datagram.hpp"

// Constant data with which a protocol tells drivers where it listens and which shard owns each datagram.
namespace systole::net {

/// Maps a datagram to its owner shard: `(payload[selector_offset] & selector_mask) % shard_count`.
/// Software steering evaluates the rule. Socket filters and NIC flow rules are derived from it, and only
/// save the forwarding between shards.
struct steering_rule {
    static constexpr std::uint32_t address_hash_multiplier = 0x9e37'79b1;

    std::uint8_t min_payload_size = 1;  ///< a shorter payload has no selector
    std::uint8_t selector_offset = 0;
    std::uint8_t selector_mask = 0xff;

    /// The selector is the low byte of a big-endian 32-bit session key. If that key is zero or missing,
    /// `get_shard_for_address` of the source address gives the owner.
    bool has_source_fallback = false;

    [[nodiscard]] constexpr std::size_t get_key_offset() const noexcept { return selector_offset - 3U; }

    [[nodiscard]] constexpr std::uint32_t get_shard_for_byte(std::uint8_t selector_byte,
                                                             std::uint32_t shard_count) const noexcept {
        const std::uint32_t selector = selector_byte & selector_mask;
        if (selector < shard_count) [[likely]]
            return selector;  // avoids the division for heartbeats
        return selector % shard_count;
    }
};

/// Hashes the last 32 bits of `address` to a shard index, with operations that classic BPF has.
inline std::uint32_t get_shard_for_address(const ip_address& address, std::uint32_t shard_count) noexcept {
    return (load_be32(&address.octets[12]) * steering_rule::address_hash_multiplier >> 16) % shard_count;
}

/// A well-known UDP port, on which both ends of a session listen.
struct transport_port {
    std::uint16_t number = 0;
    bool is_single_hop = false;  ///< datagrams to this port are never sent through a gateway
};

/// How one protocol is carried. In a span of transports, the index is the `protocol_id`.
struct transport {
    std::string_view name;  ///< for error messages
    steering_rule steering;

    /// Empty for the one protocol that uses the node's listen address, for which the remaining fields are
    /// unused. Otherwise the protocol sets the source of each datagram, and a driver listens on these ports
    /// only after `open_listeners`.
    std::span<const transport_port> ports;
    std::uint16_t first_source_port = 0;
    std::uint16_t source_port_count = 0;
    std::uint8_t min_tx_ttl = 0;  ///< datagrams are sent with at least this TTL
};

/// The ports and steering rules of a span of transports, copied into one small array for per-packet lookups.
/// Immutable, so any thread may use it.
class transport_table {
public:
    struct port_entry : transport_port {
        protocol_id protocol{};
        steering_rule steering;
    };

    constexpr explicit transport_table(std::span<const transport> transports) noexcept {
        for (std::uint8_t index = 0; const transport& entry : transports) {
            assert(entry.steering.selector_offset < entry.steering.min_payload_size);
            assert(!entry.steering.has_source_fallback ||
                   (!entry.ports.empty() && entry.steering.selector_offset >= 3));
            if (entry.ports.empty()) listen_rule_ = entry.steering;
            for (const transport_port& port : entry.ports) {
                assert(port.number != 0 && port_count_ < ports_.size());
                ports_[port_count_++] = {port, protocol_id{index}, entry.steering};
            }
            ++index;
        }
    }

    /// The rule for datagrams to the node's listen address.
    [[nodiscard]] const steering_rule& get_listen_rule() const noexcept { return listen_rule_; }
    [[nodiscard]] std::span<const port_entry> get_ports() const noexcept {
        return {ports_.data(), port_count_};
    }

    /// Returns nullptr if no transport declares the port `number`.
    [[nodiscard]] const port_entry* find_port(std::uint16_t number) const noexcept {
        for (const port_entry& port : get_ports()) {
            if (port.number == number) return &port;
        }
        return nullptr;
    }

    [[nodiscard]] bool is_single_hop(std::uint16_t number) const noexcept {
        const port_entry* const port = find_port(number);
        return port != nullptr && port->is_single_hop;
    }

    /// Returns the shard that must process `datagram`, or `current_shard` if it has no owner and is only
    /// to be counted as a drop.
    [[nodiscard]] std::uint32_t get_owner_shard(const rx_datagram& datagram, std::uint32_t current_shard,
                                                std::uint32_t shard_count) const noexcept {
        assert(shard_count > 0);
        const bytes payload = datagram.payload;
        const auto apply_selector = [&](const steering_rule& rule) {
            if (payload.size() < rule.min_payload_size) [[unlikely]]
                return current_shard;
            return rule.get_shard_for_byte(payload[rule.selector_offset], shard_count);
        };
        if (datagram.to.port == 0) [[likely]]
            return apply_selector(listen_rule_);
        const port_entry* const port = find_port(datagram.to.port);
        if (port == nullptr) return current_shard;
        const steering_rule& rule = port->steering;
        if (rule.has_source_fallback &&
            (payload.size() < rule.min_payload_size || load_be32(&payload[rule.get_key_offset()]) == 0))
            return get_shard_for_address(datagram.from.address, shard_count);
        return apply_selector(rule);
    }

private:
    steering_rule listen_rule_;
    std::uint8_t port_count_ = 0;
    std::array<port_entry, 6> ports_{};
};

}  // namespace systole::net
