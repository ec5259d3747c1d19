#pragma once

#include "drivers/ip_stack/neighbour_updates.hpp"
#include "drivers/ip_stack/session_tables.hpp"
#include "drivers/ip_stack/settings.hpp"
#include "engine/net/frame.hpp"
#include "engine/net/listener.hpp"

namespace systole::drivers {

/// A minimal host IP stack for drivers that bypass the kernel: Ethernet, VLAN, IP and UDP framing, ARP,
/// neighbour discovery, MLD and echo replies. It does no I/O, and each device queue has one.
///
/// Receiving: a heartbeat to the listen address takes an inlined fast path. Any other frame takes the slow
/// path, which also accepts the transports' ports on the local addresses of sessions.
///
/// Sending: a datagram from the listen address uses a one-entry route cache. One with a source of its own
/// uses its session's entry in `session_route_cache`. Both fall back to `neighbour_cache`. The stack queues
/// no datagram: while the next hop is unresolved the status is `busy`, and the protocol retries.
///
/// Frames that the stack originates are control frames, which the driver drains after each burst.
///
/// Except where noted, functions are for the thread that polls the queue, and do not allocate.
class ip_stack {
public:
    ip_stack(const net::local_interface& local, const ip_stack_settings& settings,
             std::size_t neighbour_capacity, std::span<const net::transport> transports = {},
             std::optional<neighbour_updates::subscription> updates = std::nullopt);

    /// Control thread. Implements `queue_set::open_listeners` for a device with one stack.
    void open_listeners(std::span<const net::endpoint> local_endpoints) {
        tables_->publish_update(tables_->prepare_update(local_endpoints));
    }

    /// For a device with several stacks, which must prepare all updates before it publishes any.
    [[nodiscard]] const std::shared_ptr<session_tables>& get_session_tables() const noexcept {
        return tables_;
    }

    /// Parses `frame` into `out`, except for the timestamp. Returns true if `out` is a datagram or has an
    /// `error` to count, and false if the stack consumed the frame. `is_checksum_verified` means that the NIC
    /// has verified the UDP checksum.
    [[gnu::always_inline]] bool receive_frame(net::bytes frame, net::rx_datagram& out, instant now,
                                              bool is_checksum_verified = false) noexcept {
        const bool is_fast_path =
            is_untagged_v4_ ? read_udp_fast_path(frame, local_, out) : read_fast_path(frame, out);
        return is_fast_path || receive_slow_path(frame, out, now, is_checksum_verified);
    }

    /// Call before `write_frame` for each of `datagrams`. Applies pending updates and prefetches routes.
    void prepare_tx_burst(std::span<const net::tx_datagram> datagrams) noexcept {
        apply_table_update();
        apply_neighbour_updates();
        if (snapshot_->session_addresses.empty()) return;
        for (const net::tx_datagram& datagram : datagrams) session_routes_->prefetch(datagram);
    }

    /// Writes the frame of `datagram` to `frame` and returns its length. If there is no route or the next hop
    /// is unresolved, sets `datagram.status` and returns zero.
    std::size_t write_frame(net::tx_datagram& datagram, std::uint8_t* frame, instant now) noexcept {
        if (datagram.has_source) return write_session_frame(datagram, frame, now);
        if (datagram.to.address != last_route_.destination || now >= last_route_.expiry_time) [[unlikely]] {
            if (!resolve_route(datagram, now)) return 0;
        }
        return finalize_frame(frame,
                              write_udp(frame + vlan_tag_size_, local_, last_route_.next_hop, datagram));
    }

    /// Call periodically. After link-up, or when an address was added, announces the local addresses three
    /// times, in case neighbours have cached another MAC address.
    void update_link_state(bool is_up, instant now) noexcept;

    /// While there are control frames, `write_control_frame` removes one, writes it to `frame` and returns
    /// its length. If the device accepts it, call `handle_control_frame_sent` before any other function.
    [[nodiscard]] bool has_control_frames() const noexcept { return control_frame_count_ > 0; }
    std::size_t write_control_frame(std::uint8_t* frame) noexcept;
    void handle_control_frame_sent(instant now) noexcept;

    [[nodiscard]] std::size_t get_link_header_size() const noexcept {
        return net::ethernet_header_size + vlan_tag_size_;
    }

private:
    struct control_frame {
        std::size_t size;
        std::optional<net::ip_address> solicited_address;
        std::array<std::uint8_t, net::max_frame_size> data;
    };

    struct cached_route {
        net::ip_address destination;
        net::mac_address next_hop{};
        instant expiry_time;
    };

    [[nodiscard]] bool is_local_address(const net::ip_address& address) const noexcept {
        return address == local_.listen.address || snapshot_->session_addresses.contains(address);
    }

    [[nodiscard]] net::local_interface make_local_interface(
        const net::endpoint& local_endpoint) const noexcept {
        return {local_.mac, local_endpoint, local_.has_checksum_offload};
    }

    [[gnu::always_inline]] bool read_fast_path(net::bytes frame, net::rx_datagram& out) const noexcept {
        if (net::read_vlan_id(frame) != vlan_) return false;
        return local_.listen.address.is_v4() ? read_udp_fast_path(net::skip_vlan_tag(frame), local_, out)
                                             : read_udp_v6_fast_path(net::skip_vlan_tag(frame), local_, out);
    }

    std::size_t finalize_frame(std::uint8_t* frame, std::size_t size) const noexcept {
        if (vlan_ != 0) net::insert_vlan_tag(frame, vlan_);
        return size + vlan_tag_size_;
    }

    void apply_table_update() noexcept {
        if (const session_tables::snapshot* const update = tables_->take_update()) [[unlikely]]
            use_snapshot(*update);
    }

    void apply_neighbour_updates() noexcept {
        if (updates_) updates_->poll_updates([&](const neighbour_binding& update) { store_binding(update); });
    }

    void use_snapshot(const session_tables::snapshot& update) noexcept;
    bool receive_slow_path(net::bytes frame, net::rx_datagram& out, instant now,
                           bool is_checksum_verified) noexcept;
    bool receive_arp(net::bytes frame, instant now) noexcept;
    bool receive_icmp(const net::ip_packet& packet, const net::mac_address& sender, instant now) noexcept;
    bool receive_ndp(const net::ip_packet& packet, const net::mac_address& sender, instant now) noexcept;
    bool try_acquire_icmp_token(instant now) noexcept;
    void learn_binding(const neighbour_binding& update) noexcept;
    void store_binding(const neighbour_binding& update) noexcept;
    bool resolve_route(net::tx_datagram& datagram, instant now) noexcept;
    std::size_t write_session_frame(net::tx_datagram& datagram, std::uint8_t* frame, instant now) noexcept;
    const net::mac_address* resolve_session_route(net::tx_datagram& datagram, instant now) noexcept;
    const neighbour* resolve_neighbour(const net::ip_address& next_hop, const net::ip_address& local_address,
                                       net::tx_datagram& datagram, instant now) noexcept;
    bool solicit_neighbour(const net::ip_address& host, const net::ip_address& local_address) noexcept;
    void advertise_to_all(const net::ip_address& local_address) noexcept;
    bool send_mld_report(const net::ip_address& local_address, bool is_query_response) noexcept;
    bool enqueue_control_frame(const auto& write,
                               std::optional<net::ip_address> solicited_address = std::nullopt) noexcept;
    [[nodiscard]] bool is_on_link(const net::ip_address& address) const noexcept;

    net::local_interface local_;
    std::uint16_t vlan_;
    std::size_t vlan_tag_size_;
    bool is_untagged_v4_;
    cached_route last_route_;
    ip_stack_settings settings_;
    std::shared_ptr<session_tables> tables_;
    const session_tables::snapshot* snapshot_ = nullptr;
    session_route_cache* session_routes_ = nullptr;  // of `snapshot_`
    neighbour_cache* neighbours_ = nullptr;          // of `snapshot_`
    net::transport_table transports_;
    std::optional<neighbour_updates::subscription> updates_;
    os::page_array<control_frame> control_frames_{2 * net::max_burst_size};
    std::size_t control_frame_count_ = 0;
    instant icmp_token_time_;
    std::size_t announced_address_count_ = 0;
    int announcement_count_ = 0;  // since link-up or the last new address
    instant next_announcement_time_;
};

}  // namespace systole::drivers
