#pragma once

#include <array>
#include <cassert>
#include <optional>

#include "engine/net/drop_reason.hpp"
#include "engine/net/endpoint.hpp"
#include "engine/time/time.hpp"

// The types that drivers and shards exchange, so that neither depends on the other.
namespace systole::net {

inline constexpr std::size_t max_burst_size = 64;
inline constexpr std::size_t max_payload_size = 160;
/// The size of a heartbeat, for which framing and parsing have a path without loops.
inline constexpr std::size_t fast_path_payload_size = 40;
inline constexpr instant no_timestamp{};

struct rx_datagram {
    bytes payload;
    instant timestamp = no_timestamp;  ///< the arrival time, from the NIC or the kernel
    endpoint from;
    drop_reason error = drop_reason::none;  ///< if set, the datagram is only to be counted as a drop

    // `to.port` is zero for a datagram to the node's listen address, and the rest is then unspecified.
    std::uint8_t ttl = 0;
    endpoint to;
    std::uint32_t ifindex = 0;  ///< the kernel's interface index, or zero
};

/// The origin of arrival times: the time of the poll, or a timestamp from the kernel or the NIC.
enum class timestamp_source : std::uint8_t { poll, kernel, nic };

inline constexpr auto timestamp_source_names = std::to_array<std::string_view>({"poll", "kernel", "nic"});

struct link_health {
    std::uint64_t rx_drop_count = 0;  ///< packets dropped by this host's full queues, since the start
    bool is_up = true;
    timestamp_source rx_timestamp_source = timestamp_source::poll;
    bool has_down_link = false;  ///< one of several links is down, and probes through it fail
};

/// Read progress over several queues or sockets, or over a queue that other shards also read.
struct rx_progress {
    instant complete_time;   ///< every datagram that arrived before this time has been delivered
    instant last_poll_time;  ///< every queue has been polled at or after this time
};

/// The result of one poll of a driver.
struct rx_burst {
    std::span<const rx_datagram> datagrams;
    bool is_drained = true;  ///< no datagram that arrived before this poll is still queued
    std::optional<link_health> health;
    std::optional<rx_progress> progress;
};

enum class tx_status : std::uint8_t {
    sent,
    busy,    ///< not sent, because a queue is full or the next hop is unresolved; retry later
    failed,  ///< rejected, for example because there is no route
};

enum class traffic_class : std::uint8_t {
    stream,    ///< a heartbeat or notice
    response,  ///< a response to a request
    renewal,   ///< a request to a peer whose heartbeats are arriving
    probe,     ///< a request to a peer that may be down; it must not delay other traffic
};

/// The position of a protocol in the list of protocols.
enum class protocol_id : std::uint8_t {};

/// The source of a datagram that is not sent from the node's listen address.
struct tx_source {
    endpoint from;          ///< routing replaces a wildcard address; a driver may remap the port
    std::uint32_t ifindex;  ///< the kernel's interface index, or zero for any
};

struct alignas(64) tx_datagram {
    endpoint to;
    std::uint8_t size = 0;
    traffic_class traffic = traffic_class::stream;
    tx_status status = tx_status::busy;  ///< set by the driver
    protocol_id protocol{};              ///< the protocol that receives `status`
    bool has_source = false;             ///< sent from `get_source()`, not from the listen address
    std::uint32_t session_index = 0;     ///< the protocol's index of the sending identity or the peer
    std::array<std::uint8_t, max_payload_size> data;

    [[nodiscard]] bytes get_payload() const noexcept {
        assert(size <= data.size());
        return {data.data(), size};
    }

    // The source is stored in the last bytes of `data`, so that it does not enlarge other datagrams.
    [[nodiscard]] tx_source get_source() const noexcept {
        assert(has_source);
        return load<tx_source>(data.end() - sizeof(tx_source));
    }
    /// Stores field by field, because copying the whole struct would stall on store forwarding.
    void set_source(const tx_source& source) noexcept {
        has_source = true;
        std::uint8_t* const position = data.end() - sizeof(tx_source);
        byte_writer{position}.put(source.from.address, source.from.port);
        store(position + offsetof(tx_source, ifindex), source.ifindex);
    }
};

static_assert(sizeof(tx_datagram) == 3 * 64);
static_assert(offsetof(tx_source, from.port) == sizeof(ip_address), "set_source relies on this layout");

}  // namespace systole::net
