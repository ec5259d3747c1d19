#include "bench/tick_monitor.hpp"

#include <sys/epoll.h>

#include "bench/timestamped_rx_batch.hpp"

namespace systole::bench {
namespace {

duration get_wall_time() { return std::chrono::system_clock::now().time_since_epoch(); }

}  // namespace

tick_monitor::tick_monitor(const net::endpoint& swarm_endpoint, std::vector<std::string> names,
                           duration interval, const net::cluster_key& key)
    : names_{std::move(names)},
      phi_{"phi", interval},
      keys_{key},
      socket_{timestamped_rx_batch::open_socket()} {
    const auto address = drivers::socket_address::from_endpoint(swarm_endpoint, AF_INET);
    os::check_syscall(connect(socket_.get(), &address.generic, address.size()), "connect");
    peers_.reserve(names_.size());
    thread_ = std::jthread{[this](const std::stop_token& stop_token) { run(stop_token); }};
}

std::size_t tick_monitor::get_peer_count() const {
    const std::scoped_lock guard{mutex_};
    return peers_.size();
}

clockid_t tick_monitor::get_cpu_clock() {
    clockid_t clock{};
    ensure(pthread_getcpuclockid(thread_.native_handle(), &clock) == 0,
           "pthread_getcpuclockid() failed for the baseline thread");
    return clock;
}

sample_set tick_monitor::get_detection_delays() const {
    const std::scoped_lock guard{mutex_};
    return detection_delays_;
}

void tick_monitor::run(const std::stop_token& stop_token) {
    const os::descriptor epoll_fd{epoll_create1(0)};
    epoll_event event{EPOLLIN};
    epoll_ctl(epoll_fd.get(), EPOLL_CTL_ADD, socket_.get(), &event);
    std::uint32_t requested_count = 0;
    for (duration tick_deadline = get_wall_time(); !stop_token.stop_requested();
         std::this_thread::sleep_for(1ms)) {
        for (int remaining_count = 32; remaining_count > 0 && requested_count < names_.size();
             --remaining_count)
            send_request(requested_count++, {});
        const duration now = get_wall_time();
        if (epoll_wait(epoll_fd.get(), &event, 1, 1) == 1) drain_socket();
        if (now < tick_deadline) continue;
        evaluate_peers(now);
        tick_deadline += phi_.get_interval();
    }
}

void tick_monitor::send_request(std::uint32_t slot, const native::address_cookie& cookie) const {
    using namespace native;
    net::tx_datagram datagram;
    encode(request{{stream_token::make(0, slot, 1), monitor_id{1}, monotonic_now()},
                   cookie,
                   std::chrono::round<microseconds>(phi_.get_interval()),
                   names_[slot]},
           keys_, datagram);
    send(socket_.get(), datagram.data.data(), datagram.size, 0);
}

void tick_monitor::drain_socket() {
    timestamped_rx_batch batch;
    for (std::size_t count = timestamped_rx_batch::size; count == timestamped_rx_batch::size;) {
        count = batch.receive(socket_.get());
        const std::scoped_lock guard{mutex_};
        for (std::size_t index = 0; index < count; ++index)
            handle_message(batch.get_payload(index), batch.get_timestamp(index));
    }
}

void tick_monitor::handle_message(net::bytes message, duration timestamp) {
    using namespace native;
    if (is_stream_message(message)) {
        const auto [position, is_new] = peers_.try_emplace(read_token(message).bits, phi_);
        peer_entry& sender = position->second;
        if (!is_new) sender.forecast = sender.detector.observe({timestamp - sender.last_rx_time, 1});
        sender.last_rx_time = timestamp;
        sender.is_suspected = false;
    } else if (response reply{}; read_type(message) == message_type::challenge &&
                                 decode(message, keys_, reply) == net::drop_reason::none) {
        send_request(reply.id.token.get_slot(), reply.cookie);
    }
}

void tick_monitor::evaluate_peers(duration now) {
    const std::scoped_lock guard{mutex_};
    for (auto& [token, entry] : peers_) {
        if (entry.is_suspected ||
            entry.forecast.curve.level_at(now - entry.last_rx_time) < detect::default_threshold)
            continue;
        entry.is_suspected = true;
        detection_delays_.add(to_real(get_wall_time() - entry.last_rx_time - entry.forecast.suspect_after) /
                              1e3);
    }
}

}  // namespace systole::bench
