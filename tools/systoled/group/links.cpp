#include "tools/systoled/group/links.hpp"

#include <boost/asio/awaitable.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <spdlog/spdlog.h>

#include <cassert>
#include <deque>
#include <optional>
#include <set>

#include "engine/group/frame_authenticator.hpp"
#include "engine/group/timing.hpp"

namespace systole {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using group::member_index;

constexpr duration handshake_timeout = 2s;
constexpr duration idle_timeout = 3 * group::lease_duration;
constexpr std::size_t max_links = 64;
constexpr std::size_t max_greeting_size = 64;
constexpr std::size_t max_frame_size = 1 << 30;
/// A frame's length is not authenticated until its end, so the RX buffer grows only as bytes arrive.
constexpr std::size_t read_chunk_size = 4 << 20;

tcp::endpoint to_tcp_endpoint(const net::endpoint& endpoint) {
    return {asio::ip::make_address(net::to_text(endpoint.address)), endpoint.port};
}

}  // namespace

/// Precedes the payload of each frame. Everything after the hello messages is a frame.
struct frame_header {
    std::uint32_t length = 0;
    group::frame_authenticator::tag tag{};
};

static_assert(sizeof(frame_header) == sizeof(std::uint32_t) + sizeof(group::frame_authenticator::tag));

struct tcp_link : std::enable_shared_from_this<tcp_link> {
    explicit tcp_link(tcp::socket connected_socket) : socket{std::move(connected_socket)} {}

    void send(std::string frame) {
        assert(tx_authenticator);
        tx_queue.emplace_back(
            frame_header{static_cast<std::uint32_t>(frame.size()), tx_authenticator->sign_next(frame)},
            std::move(frame));
        if (tx_queue.size() == 1) write_next_frame();
    }

    void write_next_frame() {
        assert(!tx_queue.empty());
        const auto& [header, frame] = tx_queue.front();
        const std::array<asio::const_buffer, 2> buffers{asio::buffer(&header, sizeof header),
                                                        asio::buffer(frame)};
        // Asio writes 64 KiB at a time by default, and the rest would wait while this thread is in fsync().
        const auto completion_condition = [](auto error, std::size_t) { return error ? 0 : max_frame_size; };
        asio::async_write(socket, buffers, completion_condition,
                          [self = shared_from_this()](auto error, std::size_t) {
                              self->tx_queue.pop_front();
                              if (error) return self->close();
                              if (!self->tx_queue.empty()) self->write_next_frame();
                          });
    }

    /// Reads the next frame into `rx_frame`. Throws if it exceeds `max_size` or fails authentication.
    awaitable<void> receive(std::size_t max_size) {
        frame_header header;
        co_await asio::async_read(socket, asio::buffer(&header, sizeof header), use_awaitable);
        if (header.length > max_size)
            throw std::runtime_error{fmt::format("frame length exceeds the limit of {} bytes", max_size)};
        for (std::size_t received_size = 0; received_size < header.length;) {
            if (received_size == rx_buffer.size())
                rx_buffer.resize(std::min<std::size_t>(header.length, received_size + read_chunk_size));
            received_size += co_await socket.async_read_some(
                asio::buffer(asio::buffer(rx_buffer) + received_size, header.length - received_size),
                use_awaitable);
            if (max_size == max_frame_size) deadline = monotonic_now() + idle_timeout;
        }
        rx_frame = {rx_buffer.data(), header.length};
        std::erase_if(rx_authenticators, [&](group::frame_authenticator& authenticator) {
            return !authenticator.verify_next(rx_frame, header.tag);
        });
        if (rx_authenticators.empty())
            throw std::runtime_error{"frame authentication failed; give all members the same key"};
    }

    void close() noexcept {
        boost::system::error_code ignored_error;
        ignored_error = socket.close(ignored_error);
    }

    tcp::socket socket;
    instant deadline = monotonic_now() + handshake_timeout;
    bool is_authenticated = false;  ///< The remote end has proved that it holds a cluster key.
    std::optional<group::frame_authenticator> tx_authenticator;
    /// One for each key, until the first frame shows which key the remote end uses.
    std::vector<group::frame_authenticator> rx_authenticators;
    std::vector<net::cluster_key> keys;  ///< The cluster keys at the time of the handshake.
    std::deque<std::pair<frame_header, std::string>> tx_queue;
    std::string rx_buffer;
    std::string_view rx_frame;
};

class group_links::transport {
public:
    transport(const group_settings& group, const shared_keys& keys, net::endpoint heartbeat_endpoint,
              handlers callbacks)
        : group_{group},
          keys_{&keys},
          heartbeat_endpoint_{heartbeat_endpoint},
          callbacks_{std::move(callbacks)},
          link_by_member_(group.names.size()) {
        assert(group.addresses.size() == group.names.size() && group.self_index < group.names.size());
        try {
            acceptor_ = {io, to_tcp_endpoint(group.addresses[group.self_index])};
        } catch (const boost::system::system_error& error) {
            throw std::runtime_error{fmt::format("cannot listen on {}, this node's address in [group]: {}",
                                                 net::to_text(group.addresses[group.self_index]),
                                                 error.code().message())};
        }
        asio::co_spawn(io, accept_connections(), asio::detached);
        for (member_index remote_index = group.self_index + 1; remote_index < group.names.size();
             ++remote_index)
            asio::co_spawn(io, maintain_connection(remote_index), asio::detached);
    }

    void send(member_index to, std::string message) {
        assert(to < link_by_member_.size());
        if (const auto link = link_by_member_[to].lock()) link->send(std::move(message));
    }

    void close_expired_links() {
        std::erase_if(open_links_,
                      [now = monotonic_now(), keys = keys_->get()](const std::weak_ptr<tcp_link>& entry) {
                          const auto link = entry.lock();
                          // Close a link as soon as any key that may have authenticated it is retired.
                          const auto is_retired = [&](const net::cluster_key& key) {
                              return std::ranges::count(keys, key) == 0;
                          };
                          if (link && (link->deadline < now || std::ranges::any_of(link->keys, is_retired)))
                              link->close();
                          return !link;
                      });
    }

    asio::io_context io{1};

private:
    awaitable<void> wait_for_retry() {
        asio::steady_timer timer{io, group::keepalive_interval};
        co_await timer.async_wait(use_awaitable);
    }

    std::shared_ptr<tcp_link> register_link(tcp::socket socket) {
        auto link = std::make_shared<tcp_link>(std::move(socket));
        open_links_.push_back(link);
        return link;
    }

    /// Rejecting the new connection instead would let idle connections lock the members out.
    void drop_oldest_unauthenticated_link() {
        const auto oldest_link = std::ranges::find_if(open_links_, [](const std::weak_ptr<tcp_link>& entry) {
            const auto link = entry.lock();
            return !link || !link->is_authenticated;
        });
        if (oldest_link == open_links_.end()) return;
        if (const auto link = oldest_link->lock()) link->close();
        open_links_.erase(oldest_link);
    }

    awaitable<void> accept_connections() {
        for (;;) {
            boost::system::error_code error;
            tcp::socket socket{io};
            co_await acceptor_.async_accept(socket, asio::redirect_error(use_awaitable, error));
            if (error) {
                co_await wait_for_retry();
            } else {
                if (open_links_.size() >= max_links) drop_oldest_unauthenticated_link();
                asio::co_spawn(io, run_connection(register_link(std::move(socket)), std::nullopt),
                               asio::detached);
            }
        }
    }

    awaitable<void> maintain_connection(member_index target_index) {
        for (;;) {
            co_await run_connection(register_link(tcp::socket{io}), target_index);
            co_await wait_for_retry();
        }
    }

    awaitable<void> run_connection(std::shared_ptr<tcp_link> link, std::optional<member_index> target_index) {
        std::string remote_description =
            target_index ? "member " + group_.names[*target_index] : "a connection";
        try {
            if (target_index)
                co_await link->socket.async_connect(to_tcp_endpoint(group_.addresses[*target_index]),
                                                    use_awaitable);
            link->socket.set_option(tcp::no_delay{true});
            const net::ip_address remote_address =
                net::parse_address(link->socket.remote_endpoint().address().to_string());
            if (!target_index) remote_description += " from " + net::to_text(remote_address);

            const member_index remote_index = co_await exchange_hellos(*link, target_index);
            link->send(net::to_text(heartbeat_endpoint_));
            co_await link->receive(max_greeting_size);
            net::endpoint heartbeat_endpoint = net::parse_endpoint(link->rx_frame);
            if (heartbeat_endpoint.address.is_wildcard())
                heartbeat_endpoint.address = group_.addresses[remote_index].address;

            if (const auto previous_link = link_by_member_[remote_index].lock()) previous_link->close();
            link_by_member_[remote_index] = link;
            link->is_authenticated = true;
            callbacks_.on_connected(remote_index, heartbeat_endpoint);
            for (;;) {
                co_await link->receive(max_frame_size);
                callbacks_.on_message(remote_index, link->rx_frame);
            }
        } catch (const boost::system::system_error& error) {
            spdlog::debug("group: link failed for {}: {}", remote_description, error.code().message());
        } catch (const std::exception& error) {
            const std::string error_message = remote_description + ": " + error.what();
            if (logged_errors_.size() < max_links && logged_errors_.insert(error_message).second)
                spdlog::warn("group: rejected {}", error_message);
        }
        link->close();
    }

    awaitable<member_index> exchange_hellos(tcp_link& link, std::optional<member_index> target_index) {
        const auto local_hello = group::hello_message::from_name(group_.names[group_.self_index]);
        group::hello_message remote_hello;
        co_await asio::async_write(link.socket, asio::buffer(&local_hello, sizeof local_hello),
                                   use_awaitable);
        co_await asio::async_read(link.socket, asio::buffer(&remote_hello, sizeof remote_hello),
                                  use_awaitable);
        if (remote_hello.protocol != local_hello.protocol)
            throw std::runtime_error{"the hello message has a different protocol or version"};

        const member_index remote_index =
            std::ranges::find(group_.names, remote_hello.get_name()) - group_.names.begin();
        if (target_index ? remote_index != *target_index : remote_index >= group_.self_index)
            throw std::runtime_error{
                "the name in the hello message does not match the member list; give all members the same "
                "list"};
        link.keys = keys_->get();
        link.tx_authenticator.emplace(link.keys.front(), local_hello, remote_hello);
        for (const net::cluster_key& key : link.keys)
            link.rx_authenticators.emplace_back(key, remote_hello, local_hello);
        co_return remote_index;
    }

    group_settings group_;
    const shared_keys* keys_;
    net::endpoint heartbeat_endpoint_;
    handlers callbacks_;
    tcp::acceptor acceptor_{io};
    std::vector<std::weak_ptr<tcp_link>> open_links_;
    std::vector<std::weak_ptr<tcp_link>> link_by_member_;
    std::set<std::string> logged_errors_;  // so that each is logged once
};

group_links::group_links(const group_settings& group, const shared_keys& keys,
                         net::endpoint heartbeat_endpoint, handlers callbacks)
    : transport_{std::make_unique<transport>(group, keys, heartbeat_endpoint, std::move(callbacks))} {}

group_links::~group_links() = default;

void group_links::send(member_index to, std::string message) { transport_->send(to, std::move(message)); }

void group_links::wait_until(instant deadline) {
    transport_->io.run_one_until(deadline);
    // Bounded, so that a flood of frames cannot starve the member's step.
    for (int handler_count = 0; handler_count < 1000 && transport_->io.poll_one() != 0;) ++handler_count;
    transport_->close_expired_links();
}

void group_links::wake() {
    asio::post(transport_->io, [] {});
}

}  // namespace systole
