#include "drivers/uring/uring_driver.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <cassert>

#include "drivers/uring/listener_sockets.hpp"
#include "drivers/uring/receive_buffer.hpp"
#include "drivers/uring/ring.hpp"
#include "drivers/uring/socket_progress.hpp"
#include "drivers/uring/source_sockets.hpp"
#include "drivers/uring/udp_port.hpp"
#include "engine/os/mapping.hpp"

namespace systole::drivers {
namespace {

/// With IP_RECVERR, a send on the probe socket can fail with the ICMP error of an earlier probe to another
/// peer.
bool is_stale_icmp_error(const net::tx_datagram& datagram, int result) noexcept {
    return datagram.traffic == net::traffic_class::probe && !datagram.has_source &&
           (result == -ECONNREFUSED || result == -EHOSTUNREACH);
}

net::tx_status to_tx_status(const net::tx_datagram& datagram, int result) noexcept {
    if (result >= 0) return net::tx_status::sent;
    return result == -EAGAIN || is_stale_icmp_error(datagram, result) ? net::tx_status::busy
                                                                      : net::tx_status::failed;
}

/// The sockets that are opened for sessions at run time. The drivers of all shards share them.
struct session_sockets {
    explicit session_sockets(const driver_settings& settings)
        : listeners{settings.transports, settings.shard_count}, sources{settings.transports} {}

    void open(std::span<const net::endpoint> local_endpoints) {
        auto new_listeners = listeners.open_missing(local_endpoints);
        sources.open_missing(local_endpoints);
        listeners.publish(std::move(new_listeners));
    }

    listener_sockets listeners;
    source_sockets sources;
};

class uring_driver final : public driver {
public:
    uring_driver(udp_port port, std::shared_ptr<const session_sockets> sockets, std::size_t shard_index)
        : port_{std::move(port)}, session_sockets_{std::move(sockets)}, shard_index_{shard_index} {
        progress_.add(get_socket(main_tag));
        io_uring_buf_reg registration{.ring_addr = reinterpret_cast<std::uint64_t>(buffer_ring_.data()),
                                      .ring_entries = buffer_count};
        const int result = io_uring_register_buf_ring(rx_ring_.get(), &registration, 0);
        if (result < 0) os::throw_system_error("cannot register the io_uring receive buffer ring", -result);
        for (std::uint16_t buffer_index = 0; buffer_index < buffer_count; ++buffer_index)
            provide_buffer(buffer_index);
        publish_buffers();
    }

    [[nodiscard]] driver_traits get_traits() const noexcept override {
        std::size_t queue_depth = port_.get_queue_depth() + buffer_count;
        for (const auto& listener : session_sockets_->listeners.get_published())
            queue_depth += get_socket_queue_depth(listener.sockets[shard_index_]);
        return {queue_depth, true};
    }

    void attach() override {
        rx_ring_.enable();
        tx_ring_.enable();
    }

    net::rx_burst receive(instant now) noexcept override {
        publish_buffers();
        adopt_new_listeners();
        const bool should_enter_kernel = io_uring_cq_ready(rx_ring_.get()) < net::max_burst_size &&
                                         (arm_requests() || rx_ring_.has_deferred_work());
        if (should_enter_kernel) {
            if (has_mixed_backlog_) progress_.poll_empty_sockets(now);
            io_uring_submit_and_get_events(rx_ring_.get());
        }
        std::array<io_uring_cqe*, net::max_burst_size> completions;
        // io_uring_peek_batch_cqe may make a system call if the ring is empty.
        const unsigned completion_count =
            io_uring_cq_ready(rx_ring_.get()) == 0
                ? 0
                : io_uring_peek_batch_cqe(rx_ring_.get(), completions.data(), completions.size());
        std::array<socket_timestamps, net::max_burst_size> timestamps;
        std::array<std::uint8_t, net::max_burst_size> tags;
        std::size_t datagram_count = 0;
        for (const io_uring_cqe* completion : std::span{completions}.first(completion_count)) {
            // Any completion may end its multishot request, for example when no buffer was left.
            if ((completion->flags & IORING_CQE_F_MORE) == 0) unarmed_tags_ |= 1ULL << completion->user_data;
            if ((completion->flags & IORING_CQE_F_BUFFER) == 0) continue;
            const auto buffer_index =
                static_cast<std::uint16_t>(completion->flags >> IORING_CQE_BUFFER_SHIFT);
            assert(buffer_index < buffer_count && completion->user_data <= listeners_.size());
            tags[datagram_count] = static_cast<std::uint8_t>(completion->user_data);
            timestamps[datagram_count] =
                parse_buffer(buffers_[buffer_index], tags[datagram_count], datagrams_[datagram_count]);
            provide_buffer(buffer_index);
            ++datagram_count;
        }
        if (completion_count > 0) io_uring_cq_advance(rx_ring_.get(), completion_count);

        // IORING_SQ_TASKRUN can stay set with no work pending, until the next packet arrives.
        const bool is_drained =
            unarmed_tags_ == 0 && io_uring_cq_ready(rx_ring_.get()) == 0 &&
            ((should_enter_kernel && completion_count == 0) || !rx_ring_.has_deferred_work());
        if (datagram_count > 0) {
            timestamps_.align(timestamps[datagram_count - 1], std::chrono::system_clock::now(),
                              monotonic_now(), is_drained);
            // Learn links from peers' heartbeats only. A request comes from a monitor, which may be on any
            // link.
            if (tags[0] != main_tag || datagrams_[0].payload.size() == net::fast_path_payload_size)
                port_.record_rx(datagrams_[0].from.address);
        }
        for (std::size_t index = 0; index < datagram_count; ++index) {
            datagrams_[index].timestamp = timestamps_.to_instant(timestamps[index]);
        }
        net::rx_burst burst{std::span{datagrams_}.first(datagram_count), is_drained};
        has_mixed_backlog_ = !is_drained && !listeners_.empty();
        if (has_mixed_backlog_) {
            for (std::size_t index = 0; index < datagram_count; ++index)
                progress_.record_read(tags[index], datagrams_[index].timestamp);
            burst.progress = progress_.get(now);
        }
        return burst;
    }

    void send(std::span<net::tx_datagram> datagrams, instant /*now*/) noexcept override {
        for (; !datagrams.empty();
             datagrams = datagrams.subspan(std::min(datagrams.size(), max_send_batch_size))) {
            send_batch(datagrams.first(std::min(datagrams.size(), max_send_batch_size)));
        }
    }

    net::link_health poll_health(instant now) noexcept override {
        net::link_health health = port_.poll_health(now);
        for (std::size_t index = 0; index < listeners_.size(); ++index)
            health.rx_drop_count += listener_drops_[index].update(listeners_[index].sockets[shard_index_]);
        health.rx_timestamp_source = timestamps_.get_source();
        return health;
    }

    void wait(instant deadline) noexcept override {
        const timespec remaining_time = to_timespec(std::max(deadline - monotonic_now(), 0ns));
        __kernel_timespec timeout{remaining_time.tv_sec, remaining_time.tv_nsec};
        io_uring_cqe* completion = nullptr;
        publish_buffers();
        adopt_new_listeners();
        arm_requests();
        io_uring_submit_and_wait_timeout(rx_ring_.get(), &completion, 1, &timeout, nullptr);
    }

    // The multishot poll is edge-triggered, so the eventfd is never read.
    void wake() noexcept override { eventfd_write(wake_event_.get(), 1); }

private:
    static constexpr unsigned buffer_count = 1024;
    static constexpr std::size_t max_send_batch_size = 128;
    // The user_data of multishot requests. The tag of `listeners_[index]` is `index + 1`.
    static constexpr std::size_t main_tag = 0;
    static constexpr std::size_t wake_tag = 63;
    static_assert(std::has_single_bit(buffer_count), "the 16-bit tail of the buffer ring wraps");
    static_assert(listener_sockets::max_listener_count < wake_tag);

    [[nodiscard]] int get_socket(std::size_t tag) const noexcept {
        return tag == main_tag ? port_.get_main_socket() : listeners_[tag - 1].sockets[shard_index_].get();
    }

    /// Marks the listeners that the control thread has published since the last call, for `arm_requests`.
    void adopt_new_listeners() noexcept {
        const std::size_t known_count =
            std::exchange(listeners_, session_sockets_->listeners.get_published()).size();
        for (std::size_t tag = known_count + 1; tag <= listeners_.size(); ++tag) {
            progress_.add(get_socket(tag));
            unarmed_tags_ |= 1ULL << tag;
        }
    }

    /// Queues a multishot request for each of `unarmed_tags_`. Returns whether any request awaits submission.
    bool arm_requests() noexcept {
        for (; unarmed_tags_ != 0; unarmed_tags_ &= unarmed_tags_ - 1) {
            const auto tag = static_cast<std::size_t>(std::countr_zero(unarmed_tags_));
            io_uring_sqe* const request = io_uring_get_sqe(rx_ring_.get());
            assert(request != nullptr);  // the submission queue has an entry for each tag
            if (tag == wake_tag) {
                io_uring_prep_poll_multishot(request, wake_event_.get(), POLLIN);
            } else {
                io_uring_prep_recvmsg_multishot(request, get_socket(tag),
                                                tag == main_tag ? &main_message_ : &listener_message_, 0);
                request->flags |= IOSQE_BUFFER_SELECT;
                request->buf_group = 0;
            }
            request->user_data = tag;
        }
        return io_uring_sq_ready(rx_ring_.get()) > 0;
    }

    // The ring's tail overlays `resv` of its first entry, so that field must not be assigned here.
    void provide_buffer(std::uint16_t buffer_index) noexcept {
        io_uring_buf& entry = buffer_ring_[buffer_ring_tail_++ % buffer_count];
        entry.addr = reinterpret_cast<std::uint64_t>(&buffers_[buffer_index]);
        entry.len = offsetof(receive_buffer, main) + sizeof(receive_buffer::main);
        entry.bid = buffer_index;
    }

    /// The release store returns the buffers of the last burst to the kernel.
    void publish_buffers() noexcept {
        std::atomic_ref{buffer_ring_[0].resv}.store(buffer_ring_tail_, std::memory_order_release);
    }

    /// Sets all of `out` except its timestamp, and returns the raw timestamps.
    socket_timestamps parse_buffer(receive_buffer& buffer, std::size_t tag,
                                   net::rx_datagram& out) const noexcept {
        return tag == main_tag ? buffer.parse_main(out)
                               : buffer.parse_listener(listeners_[tag - 1].local_endpoint.port, out);
    }

    void prepare_send(io_uring_sqe* request, const net::tx_datagram& datagram,
                      socket_address& to) const noexcept {
        to = socket_address::from_endpoint(datagram.to, port_.get_family());
        const int socket = datagram.traffic == net::traffic_class::probe ? port_.get_probe_socket()
                                                                         : port_.get_main_socket();
        io_uring_prep_send(request, socket, datagram.data.data(), datagram.size, MSG_DONTWAIT);
        io_uring_prep_send_set_addr(request, &to.generic, static_cast<std::uint16_t>(to.size()));
    }

    void enqueue_send(std::span<net::tx_datagram> datagrams, std::size_t index) noexcept {
        io_uring_sqe* const request = io_uring_get_sqe(tx_ring_.get());
        assert(request != nullptr && index < send_contexts_.size());
        if (datagrams[index].has_source) {
            session_sockets_->sources.prepare_send(request, datagrams[index], send_contexts_[index]);
        } else {
            prepare_send(request, datagrams[index], send_contexts_[index].to);
        }
        request->user_data = index;
    }

    // With MSG_DONTWAIT, each send has succeeded or failed when the submitting system call returns.
    void send_batch(std::span<net::tx_datagram> datagrams) noexcept {
        for (std::size_t index = 0; index < datagrams.size(); ++index) enqueue_send(datagrams, index);
        auto pending_count = static_cast<unsigned>(datagrams.size());
        // Each stale ICMP error fails one send. Retry at once: with many silent peers, the probe's next
        // attempt would be much later.
        for (std::size_t remaining_retry_count = 2 * pending_count; pending_count > 0;) {
            io_uring_submit_and_wait(tx_ring_.get(), pending_count);
            for (io_uring_cqe* completion = nullptr;
                 pending_count > 0 && io_uring_peek_cqe(tx_ring_.get(), &completion) == 0;) {
                net::tx_datagram& datagram = datagrams[completion->user_data];
                datagram.status = to_tx_status(datagram, completion->res);
                if (is_stale_icmp_error(datagram, completion->res) && remaining_retry_count > 0) {
                    --remaining_retry_count;
                    enqueue_send(datagrams, completion->user_data);
                } else {
                    --pending_count;
                }
                io_uring_cqe_seen(tx_ring_.get(), completion);
            }
        }
        // Such probes are still sent, because the kernel may take a second to report that a link is up again.
        for (net::tx_datagram& datagram : datagrams) {
            if (datagram.traffic == net::traffic_class::probe && !datagram.has_source &&
                port_.is_link_to_peer_down(datagram.to.address))
                datagram.status = net::tx_status::failed;
        }
    }

    os::page_array<receive_buffer> buffers_{buffer_count};
    os::page_array<io_uring_buf> buffer_ring_{buffer_count};
    std::uint16_t buffer_ring_tail_ = 0;
    ring rx_ring_{wake_tag + 1, 2 * buffer_count};
    ring tx_ring_{max_send_batch_size, 2 * max_send_batch_size};
    udp_port port_;
    std::shared_ptr<const session_sockets> session_sockets_;
    std::size_t shard_index_;
    std::span<const listener_sockets::listener> listeners_;  // those that have been adopted
    os::descriptor wake_event_{
        os::check_syscall(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")};
    msghdr main_message_{.msg_namelen = sizeof(receive_buffer::source_storage),
                         .msg_controllen = receive_buffer::main_layout::control_size};
    msghdr listener_message_{.msg_namelen = sizeof(receive_buffer::source_storage),
                             .msg_controllen = receive_buffer::listener_layout::control_size};
    std::uint64_t unarmed_tags_ = 1ULL << wake_tag | 1ULL << main_tag;  // one bit for each tag
    bool has_mixed_backlog_ = false;
    socket_progress progress_{1 + listener_sockets::max_listener_count};
    kernel_timestamps timestamps_;
    std::array<net::rx_datagram, net::max_burst_size> datagrams_;
    std::array<source_sockets::send_context, max_send_batch_size> send_contexts_{};
    std::array<socket_drop_counter, listener_sockets::max_listener_count> listener_drops_;
};

}  // namespace

queue_set open_uring(const driver_settings& settings) {
    const auto sockets = std::make_shared<session_sockets>(settings);
    queue_set queues{.open_listeners = std::bind_front(&session_sockets::open, sockets)};
    const net::transport_table transports{settings.transports};
    for (udp_port& port : udp_port::open(settings.listen, transports.get_listen_rule(), settings.shard_count))
        queues.steered_queues.push_back(
            std::make_unique<uring_driver>(std::move(port), sockets, queues.steered_queues.size()));
    return queues;
}

}  // namespace systole::drivers
