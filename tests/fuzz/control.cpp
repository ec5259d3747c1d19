// Fuzzes requests on a node's control socket and services socket.

#include <boost/asio/io_context.hpp>
#include <netdb.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include <fstream>

#include "client/peer_requests.hpp"
#include "engine/os/process.hpp"
#include "engine/shm/location.hpp"
#include "engine/shm/private_segment.hpp"
#include "tests/fuzz/node_directory.hpp"
#include "tests/fuzz/target.hpp"
#include "tools/systoled/live_config.hpp"
#include "tools/systoled/services/service_host.hpp"

// Replaces getaddrinfo() through --wrap, so that host names from fuzz inputs never reach a DNS server.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int __wrap_getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**) {
    return EAI_NONAME;
}

namespace systole::fuzz {
namespace {

const config& get_node_config() {
    static const config settings = [] {
        spdlog::set_level(spdlog::level::off);
        std::ofstream{get_node_directory() / "a.toml"} << "name = 'a'\ninsecure = true\ncapacity = 4\n"
                                                          "[io]\nlisten = '198.18.0.1'\n"
                                                          "[[peer]]\nname = 'b'\naddress = '198.18.0.2'\n";
        return read_config(get_node_directory() / "a.toml");
    }();
    return settings;
}

os::descriptor connect_to(std::string_view socket_name) {
    os::descriptor socket = os::open_local_socket();
    const os::descriptor file{open(shm::get_auxiliary_path("a", socket_name).c_str(), O_PATH | O_CLOEXEC)};
    const sockaddr_un address = os::make_proc_fd_address(file);
    os::check_syscall(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
                      "connect");
    return socket;
}

/// Waits for a reply and returns true if the request was accepted.
bool receive_reply(const os::descriptor& socket) {
    pollfd poll_entry{socket.get(), POLLIN};
    while (poll(&poll_entry, 1, -1) != 1) {
    }
    shm::local_reply reply;
    require(recv(socket.get(), &reply, sizeof reply, 0) == sizeof reply, "each request gets a reply");
    require((reply.error == 0) == reply.message.view().empty(),
            "a reply has a message if and only if it has an error code");
    return reply.error == 0;
}

template <class Message>
net::bytes to_object_bytes(const Message& message) {
    return {reinterpret_cast<const std::uint8_t*>(&message), sizeof message};
}

/// A node without a driver, whose shard is polled on the calling thread.
class daemon_under_test {
public:
    enum class step : std::uint8_t { peer_request, service, disconnect, count };

    daemon_under_test() = default;
    daemon_under_test(const daemon_under_test&) = delete;
    daemon_under_test& operator=(const daemon_under_test&) = delete;
    ~daemon_under_test() {
        services_.reset();
        if (state_file_) state_file_->remove_file();
    }

    void run_step(input_reader& reader) {
        switch (reader.read_enum<step>()) {
            case step::peer_request: send_peer_request(reader); break;
            case step::service: register_service(reader); break;
            default: registrations_.clear();
        }
        poll_shard();
    }

private:
    static identity_table make_identity_table() {
        identity_table identities = identity_table::from_node_name("a");
        identities.max_subscriptions = 1;
        identities.max_services = 64;
        return identities;
    }

    void poll_shard() {
        shard& owner_shard = node_.get_shard(0);
        owner_shard.step(monotonic_now(), {});
        for (net::tx_datagram& datagram : owner_shard.get_pending_datagrams())
            datagram.status = net::tx_status::sent;
        owner_shard.handle_tx_completions(monotonic_now());
    }

    [[nodiscard]] std::set<std::string> list_peers() const {
        std::set<std::string> peer_names;
        for (std::uint32_t cursor = 0; const auto peer = find_next_peer(node_.get_segment(), cursor);)
            peer_names.emplace(peer->label.name.view());
        return peer_names;
    }

    /// Reads each field separately, so that the length of one string does not shift the other fields.
    static byte_vector read_request(input_reader& reader) {
        shm::peer_request request{.type = static_cast<shm::peer_request::action>(reader.read_number()),
                                  .interval = duration{reader.read_number<std::int64_t>()},
                                  .watches_services = reader.read_number()};
        request.name = decltype(request.name)::from_string(to_string_view(reader.read_bytes()));
        request.address = decltype(request.address)::from_string(to_string_view(reader.read_bytes()));
        request.detector = decltype(request.detector)::from_string(to_string_view(reader.read_bytes()));
        return reader.read_mutation().apply_to(
            byte_vector(to_object_bytes(request).begin(), to_object_bytes(request).end()));
    }

    void send_peer_request(input_reader& reader) {
        const byte_vector bytes = read_request(reader);
        if (bytes.empty()) return;  // the server reads an empty message as a closed connection
        std::set<std::string> expected = list_peers();
        send(control_socket_.get(), bytes.data(), bytes.size(), 0);
        while (!os::is_readable(control_socket_)) io_.run_one();
        if (!receive_reply(control_socket_))
            return require(list_peers() == expected, "a rejected request leaves the peer set unchanged");

        require(bytes.size() == sizeof(shm::peer_request),
                "an accepted request has the size of peer_request");
        const auto request = net::load<shm::peer_request>(bytes.data());
        const std::string name{request.name.view()};
        using enum shm::peer_request::action;
        if (request.type == add) {
            require(expected.insert(name).second, "an accepted add request names a new peer");
            const net::endpoint address = find_peer(node_.get_segment(), name).value().label.address;
            require(net::parse_endpoint(to_text(address)) == address,
                    "formatting and parsing preserves the peer's address");
        } else if (request.type == remove) {
            require(expected.erase(name) == 1, "an accepted remove request names an existing peer");
        } else {
            expected.insert("b");
        }
        require(list_peers() == expected, "an accepted request changes only the named peer");
    }

    void register_service(input_reader& reader) {
        if (!services_) {
            state_file_.emplace("a", monotonic_now());
            services_.emplace("a", service_settings{}, *state_file_, *node_.get_proxy(0).get_services(),
                              [] {});
        }
        shm::service_request request{.version = reader.read_number(), .is_wrapper = reader.read_number()};
        to_string_view(reader.read_bytes())
            .copy(request.name.characters.data(), request.name.characters.size());

        const std::size_t descriptor_count = reader.read_below(os::max_passed_descriptors + 1);
        const bool is_sealed = reader.read_flag();
        const byte_vector contents = reader.read_mutation().apply_to(byte_vector(sizeof(shm::service_page)));
        const os::descriptor page{memfd_create("page", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
        os::check_syscall(write(page.get(), contents.data(), contents.size()), "write");
        if (is_sealed) fcntl(page.get(), F_ADD_SEALS, shm::service_page_seals);
        const os::descriptor pidfd = os::open_process(getpid());
        const std::array candidate_fds{page.get(), pidfd.get(), control_socket_.get()};
        const std::array passed_fds{candidate_fds[reader.read_below(3)], candidate_fds[reader.read_below(3)]};

        const os::descriptor& socket = registrations_.emplace_back(connect_to(shm::services_socket));
        os::send_message(socket, request, std::span{passed_fds}.first(descriptor_count));
        const bool is_valid = request.version == shm::local_version && descriptor_count == 2 && is_sealed &&
                              passed_fds[0] == page.get() && passed_fds[1] == pidfd.get() &&
                              contents.size() == sizeof(shm::service_page) &&
                              net::is_simple_name(request.name.view());
        require(!receive_reply(socket) || is_valid, "an accepted service registration is valid");
    }

    const config& settings_ = get_node_config();
    shm::private_segment segment_{
        node::compute_geometry(settings_.peers, settings_.get_spare_slot_count(), 1)};
    dns_cache hosts_{[](const net::ip_address&) { return true; }};
    node node_{segment_.get_segment(),
               {settings_.make_key_ring(),
                make_identity_table(),
                0,
                {std::bind_front(&dns_cache::get_host, &hosts_)}},
               settings_.peers,
               net::random_stream{{}},
               monotonic_now()};
    boost::asio::io_context io_{1};
    peer_sources peers_{
        node_, hosts_, {[this] { poll_shard(); }, [](std::span<const net::endpoint>) {}}, settings_};
    live_config live_config_{io_, peers_, settings_, [](const config&) {}};
    os::descriptor control_socket_ = connect_to(shm::control_socket);
    std::optional<service_state_file> state_file_;
    std::optional<service_host> services_;
    std::vector<os::descriptor> registrations_;
};

void run_control(input_reader reader) {
    daemon_under_test daemon;
    for (int remaining_count = 24; remaining_count > 0 && !reader.empty(); --remaining_count)
        daemon.run_step(reader);
}

std::vector<input_builder> make_control_seeds() {
    using enum daemon_under_test::step;
    const auto append_request = [](input_builder seed, const shm::peer_request& request) {
        seed.write_values(peer_request, request.type)
            .write_number(request.interval.count())
            .write_values(request.watches_services);
        for (const std::string_view text :
             {request.name.view(), request.address.view(), request.detector.view()})
            seed.write_sized_bytes(to_bytes(text));
        return seed.write_number(std::uint16_t{0}).write_values(false).write_sized_bytes({});
    };
    const auto append_registration = [](input_builder seed, bool is_wrapped) {
        seed.write_values(service, shm::local_version, is_wrapped)
            .write_sized_bytes(to_bytes("db"))
            .write_values(2, true);
        return seed.write_number(std::uint16_t{0})
            .write_values(false)
            .write_sized_bytes(byte_vector(16))
            .write_values(0, 1);
    };
    std::vector<input_builder> seeds{
        append_registration(append_registration({}, false), false),
        append_registration(append_registration({}, true).write_values(disconnect), false),
        append_request(append_request({}, client::make_remove_request("b")),
                       {.type = shm::peer_request::action::reload})};
    for (const char* const address : {"198.18.0.3:7380", "[2001:db8::1]:9", "db.invalid:7380"}) {
        const input_builder add_seed =
            append_request({}, client::make_add_request("c/db", address, 10ms, "phi:window=9", true));
        seeds.push_back(append_request(add_seed, client::make_remove_request("c/db")));
    }
    return seeds;
}

}  // namespace

const target control_target{"control", run_control, make_control_seeds};

}  // namespace systole::fuzz
