#include "drivers/sim/network.hpp"

#include <algorithm>

namespace systole::drivers::sim {

void network::advance_to(instant time) {
    while (get_next_delivery_time() <= time) {
        auto delivery = in_flight_.extract(in_flight_.begin());
        if (port* const queue = select_queue(delivery.mapped()))
            queue->enqueue_packet(std::move(delivery.mapped()), delivery.key());
    }
    now_ = std::max(now_, time);
}

// Returns the listen endpoint of the host that has `endpoint`, or `endpoint` if there is no such host.
net::endpoint network::get_host_endpoint(const net::endpoint& endpoint) const noexcept {
    if (std::ranges::count(ports_, endpoint, &port::address_) > 0) return endpoint;
    const auto match = std::ranges::find_if(ports_, [&](const port* candidate) {
        return candidate->address_.address == endpoint.address ||
               std::ranges::count(candidate->secondary_addresses, endpoint.address) > 0;
    });
    return match != ports_.end() ? (*match)->address_ : endpoint;
}

port* network::select_queue(const packet& rx_packet) {
    const net::endpoint host = get_host_endpoint(rx_packet.to);
    std::vector<port*> queues;
    std::ranges::copy_if(ports_, std::back_inserter(queues),
                         [&](const port* candidate) { return candidate->address_ == host; });
    if (std::ranges::none_of(queues, [&](const port* queue) { return queue->is_listening_on(rx_packet.to); }))
        return nullptr;
    if (queues.size() == 1) return queues.front();
    return queues[(steering_function ? steering_function(rx_packet) : random_()) % queues.size()];
}

path& network::get_path(const net::endpoint& from, const net::endpoint& to) {
    const auto match = std::ranges::find_if(
        routes_, [&](const route& candidate) { return candidate.from == from && candidate.to == to; });
    return match != routes_.end() ? match->impairments
                                  : routes_.emplace_back(route{from, to, default_path}).impairments;
}

void network::send(const packet& tx_packet) {
    const path& impairments = get_path(get_host_endpoint(tx_packet.from), get_host_endpoint(tx_packet.to));
    if ((tap && !tap(tx_packet)) || impairments.is_cut || sample_bernoulli(impairments.loss)) return;
    for (int copy_count = sample_bernoulli(impairments.duplication) ? 2 : 1; copy_count > 0; --copy_count) {
        const auto jitter = random_() % (static_cast<std::uint64_t>(impairments.jitter.count()) + 1);
        packet routed_packet = tx_packet;
        routed_packet.ttl -= impairments.hop_count;
        inject(std::move(routed_packet), impairments.delay + duration{static_cast<std::int64_t>(jitter)});
    }
}

port::port(network& sim_network, const net::endpoint& address, settings port_settings)
    : network_{&sim_network}, address_{address}, settings_{port_settings} {
    network_->ports_.push_back(this);
}

port::~port() { std::erase(network_->ports_, this); }

void port::open_listeners(std::span<const net::endpoint> local_endpoints) {
    for (const net::endpoint& local : local_endpoints) {
        if (std::ranges::count(listeners_, local) > 0) continue;
        listeners_.push_back(local);
        if (!local.address.is_wildcard()) secondary_addresses.push_back(local.address);
    }
}

bool port::is_listening_on(const net::endpoint& destination) const noexcept {
    return destination == address_ || std::ranges::any_of(listeners_, [&](const net::endpoint& listener) {
               return listener == destination ||
                      (listener.port == destination.port && listener.address.is_wildcard());
           });
}

void port::enqueue_packet(packet contents, instant time) {
    if (!is_link_up || contents.from == unreachable_host) return;
    if (is_overflowing || queue_.size() == settings_.queue_depth) {
        ++drop_count_;
    } else {
        queue_.push_back({std::move(contents), time});
    }
}

net::rx_burst port::receive(instant /*now*/) noexcept {
    rx_packets_.clear();
    datagrams_.clear();
    for (; !queue_.empty() && rx_packets_.size() < net::max_burst_size; queue_.pop_front()) {
        const packet& rx_packet = rx_packets_.emplace_back(std::move(queue_.front().contents));
        datagrams_.push_back(
            {rx_packet.payload,
             settings_.has_timestamps ? queue_.front().time + timestamp_error : net::no_timestamp,
             rx_packet.from, net::drop_reason::none, rx_packet.ttl,
             rx_packet.to == address_ ? net::endpoint{} : rx_packet.to, rx_packet.ifindex});
    }
    return {datagrams_, queue_.empty()};
}

void port::send(std::span<net::tx_datagram> datagrams, instant /*now*/) noexcept {
    for (net::tx_datagram& datagram : datagrams) {
        datagram.status =
            is_link_up && datagram.to != unreachable_host ? send_status : net::tx_status::failed;
        if (datagram.status != net::tx_status::sent) continue;
        net::endpoint from = datagram.has_source ? datagram.get_source().from : address_;
        if (from.address.is_wildcard()) from.address = address_.address;
        network_->send({from, datagram.to, {datagram.get_payload().begin(), datagram.get_payload().end()}});
    }
}

}  // namespace systole::drivers::sim
