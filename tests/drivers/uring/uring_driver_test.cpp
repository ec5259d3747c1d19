// The io_uring driver on loopback sockets, with a transport that the test declares on a free port.
#include "drivers/uring/uring_driver.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <future>

#include "drivers/uring/udp_socket.hpp"

namespace systole::drivers {
namespace {

os::descriptor try_bind(const net::endpoint& local, bool should_reuse_address = false) {
    const int family = get_address_family(local.address);
    os::descriptor socket = open_single_family_socket(family, false);
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, int{should_reuse_address});
    set_option(socket, SOL_SOCKET, SO_RCVTIMEO, timeval{5});
    const auto address = socket_address::from_endpoint(local, family);
    return bind(socket.get(), &address.generic, address.size()) == 0 ? std::move(socket) : os::descriptor{};
}

std::uint16_t find_free_port() {
    socket_address address{};
    socklen_t size = sizeof address;
    getsockname(try_bind({get_wildcard_address(AF_INET)}).get(), &address.generic, &size);
    return address.to_endpoint().port;
}

std::ptrdiff_t count_open_descriptors() {
    return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

/// The parameter is the shard count.
struct uring_listeners : testing::TestWithParam<std::uint32_t> {
    using payload = std::array<std::uint8_t, 8>;

    void SetUp() override {
        queues = open_uring({transports, listen, GetParam()});
        for (const auto& queue : queues.steered_queues) queue->attach();
    }

    [[nodiscard]] net::endpoint make_endpoint(const std::string& address) const {
        return {net::parse_address(address), ports[0].number};
    }

    void open_listener(const std::string& address) const {
        queues.open_listeners(std::array{make_endpoint(address)});
    }

    /// `key` is both the selector of the listen transport and the session key of the other.
    static void send_packet(const net::endpoint& to, std::uint8_t key,
                            const std::string& from = "127.0.0.1") {
        const payload data{0, key, 0, 0, 0, 0, 0, key};
        const auto address = socket_address::from_endpoint(to, get_address_family(to.address));
        ASSERT_EQ(sendto(try_bind({net::parse_address(from)}).get(), data.data(), data.size(), 0,
                         &address.generic, address.size()),
                  data.size());
    }

    /// Waits for one datagram, and checks that the kernel steered it as software steering would.
    [[nodiscard]] net::rx_datagram receive_packet() const {
        for (const instant deadline = monotonic_now() + 5s; monotonic_now() < deadline;) {
            for (std::uint32_t shard = 0; shard < GetParam(); ++shard) {
                const net::rx_burst burst = queues.steered_queues[shard]->receive(monotonic_now());
                if (burst.datagrams.empty()) continue;
                EXPECT_EQ(burst.datagrams.size(), 1);
                EXPECT_EQ(net::transport_table{transports}.get_owner_shard(burst.datagrams[0], UINT32_MAX,
                                                                           GetParam()),
                          shard);
                return burst.datagrams[0];
            }
        }
        throw std::runtime_error{"no datagram was received within 5 s"};
    }

    /// Sends as a session from `from` to a socket at `to`, and returns the source that the socket saw.
    [[nodiscard]] net::endpoint send_as_session(const std::string& from, const std::string& to) const {
        const os::descriptor receiver = try_bind({net::parse_address(to), remote_port});
        net::tx_datagram datagram{
            .to = {net::parse_address(to), remote_port}, .size = 1, .protocol = net::protocol_id{1}};
        datagram.set_source({{net::parse_address(from), 50'005}});
        queues.steered_queues.back()->send({&datagram, 1}, monotonic_now());
        EXPECT_EQ(datagram.status, net::tx_status::sent);
        socket_address source{};
        socklen_t size = sizeof source;
        EXPECT_EQ(recvfrom(receiver.get(), datagram.data.data(), 1, 0, &source.generic, &size), 1);
        return source.to_endpoint();
    }

    net::endpoint listen{net::parse_address("127.0.0.1"), find_free_port()};
    std::uint16_t remote_port = find_free_port();
    std::array<net::transport_port, 1> ports{{{find_free_port()}}};
    std::array<net::transport, 2> transports{
        {{"main", {2, 1}}, {"test", {8, 7, 0x3f, true}, ports, 50'000, 1000, 255}}};
    queue_set queues;
};

INSTANTIATE_TEST_SUITE_P(shards, uring_listeners, testing::Values(1, 3));

TEST_P(uring_listeners, binds_only_the_requested_address_and_only_once) {
    EXPECT_TRUE(try_bind(make_endpoint("0.0.0.0")));
    const std::size_t initial_depth = queues.steered_queues[0]->get_traits().queue_depth;
    open_listener("127.0.0.2");
    EXPECT_FALSE(try_bind(make_endpoint("127.0.0.2")));
    EXPECT_TRUE(try_bind(make_endpoint("127.0.0.3")));
    EXPECT_GT(queues.steered_queues[0]->get_traits().queue_depth, initial_depth);
    const std::ptrdiff_t descriptor_count = count_open_descriptors();
    open_listener("127.0.0.2");
    EXPECT_EQ(count_open_descriptors(), descriptor_count);
}

TEST_P(uring_listeners, socket_filters_agree_with_software_steering) {
    send_packet(listen, 1);
    EXPECT_EQ(receive_packet().to.port, 0);
    open_listener("127.0.0.2");
    for (const std::uint8_t key : {0, 0, 0, 0, 1, 2, 5, 64, 65, 255}) {
        for (const char* const source : {"127.0.0.4", "127.0.0.5", "127.0.0.6"}) {
            send_packet(make_endpoint("127.0.0.2"), key, source);
            const net::rx_datagram datagram = receive_packet();
            EXPECT_EQ(datagram.to, make_endpoint("127.0.0.2"));
            EXPECT_GT(datagram.ttl, 0);
        }
        send_packet(listen, key);
        EXPECT_EQ(receive_packet().to.port, 0);
    }
}

TEST_P(uring_listeners, moving_to_the_wildcard_keeps_queued_datagrams_and_source_ports) {
    open_listener("127.0.0.2");
    const net::endpoint source = send_as_session("127.0.0.2", "127.0.0.1");
    EXPECT_TRUE(source.port >= 50'000 && source.port < 51'000);
    send_packet(make_endpoint("127.0.0.2"), 1);
    for (int host = 3; host <= 10; ++host) {
        EXPECT_TRUE(try_bind(make_endpoint("127.0.0.99")));
        open_listener("127.0.0." + std::to_string(host));
    }
    EXPECT_EQ(receive_packet().to, make_endpoint("127.0.0.2"));
    for (const char* const address : {"127.0.0.2", "127.0.0.9", "127.0.0.10", "127.0.0.99"}) {
        send_packet(make_endpoint(address), 2);
        EXPECT_EQ(receive_packet().to, make_endpoint(address));
        EXPECT_EQ(send_as_session(address, "127.0.0.1"),
                  (net::endpoint{net::parse_address(address), source.port}));
        EXPECT_FALSE(try_bind(make_endpoint(address), true));
    }
    open_listener("0.0.0.0");
    EXPECT_EQ(send_as_session("0.0.0.0", "127.0.0.1").address, net::parse_address("127.0.0.1"));
}

TEST_P(uring_listeners, opens_the_second_address_family) {
    if (!try_bind(make_endpoint("::1"))) GTEST_SKIP() << "the loopback interface has no IPv6 address";
    open_listener("127.0.0.2");
    for (const char* const address : {"::1", "::"}) {
        open_listener(address);
        send_packet(make_endpoint("::1"), 0, "::1");
        EXPECT_EQ(receive_packet().to, make_endpoint("::1"));
        EXPECT_EQ(send_as_session(address, "::1").address, net::parse_address("::1"));
    }
}

TEST_P(uring_listeners, a_failure_changes_nothing) {
    open_listener("127.0.0.2");
    const os::descriptor other_program = try_bind(make_endpoint("127.0.0.4"), true);
    const std::ptrdiff_t descriptor_count = count_open_descriptors();
    for (const char* const first_address : {"127.0.0.3", "0.0.0.0"}) {
        EXPECT_THAT(
            [&] {
                queues.open_listeners(std::array{make_endpoint(first_address), make_endpoint("127.0.0.4")});
            },
            testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("cannot listen on 127.0.0.4")));
        EXPECT_EQ(count_open_descriptors(), descriptor_count);
    }
    send_packet(make_endpoint("127.0.0.2"), 1);
    EXPECT_EQ(receive_packet().to, make_endpoint("127.0.0.2"));
}

TEST_P(uring_listeners, another_thread_opens_a_listener_while_the_queues_are_polled) {
    auto control_thread = std::async(std::launch::async, [&] {
        open_listener("127.0.0.2");
        send_packet(make_endpoint("127.0.0.2"), 2);
    });
    EXPECT_EQ(receive_packet().to, make_endpoint("127.0.0.2"));
    control_thread.get();
}

}  // namespace
}  // namespace systole::drivers
