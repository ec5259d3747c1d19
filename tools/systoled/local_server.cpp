#include "tools/systoled/local_server.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cassert>
#include <thread>

#include "engine/net/name.hpp"

namespace systole {
namespace {

credentials get_peer_credentials(const os::descriptor& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    os::check_syscall(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size),
                      "getsockopt(SO_PEERCRED) failed");
    size = 0;
    getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
    std::vector<gid_t> groups(size / sizeof(gid_t));
    os::check_syscall(getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size),
                      "getsockopt(SO_PEERGROUPS) failed");
    groups.push_back(peer.gid);
    return {peer.pid, peer.uid, std::move(groups)};
}

shm::local_reply invoke_with_reply(const auto& action) {
    const auto make_error_reply = [](int error, const std::exception& exception) {
        return shm::local_reply{error, decltype(shm::local_reply::message)::from_string(exception.what())};
    };
    try {
        action();
        return {};
    } catch (const request_error& exception) {
        return make_error_reply(exception.error, exception);
    } catch (const std::system_error& exception) {
        return make_error_reply(exception.code().value(), exception);
    } catch (const std::bad_alloc& exception) {
        return make_error_reply(ENOMEM, exception);
    } catch (const std::exception& exception) {
        return make_error_reply(EINVAL, exception);
    }
}

}  // namespace

// The socket is bound under a temporary name and renamed once it listens. Clients therefore never find a
// socket that refuses connections, and a stale one from a killed daemon is replaced atomically.
local_server::local_server(boost::asio::io_context& io, std::filesystem::path path,
                           std::size_t max_connections, handlers callbacks)
    : io_{&io},
      path_{std::move(path)},
      max_connections_{max_connections},
      callbacks_{std::move(callbacks)},
      listener_{os::open_local_socket()},
      listener_watcher_{io, listener_.get(), [this] { accept_connection(); }} {
    assert(max_connections_ > 0 && callbacks_.authorize && callbacks_.on_request && callbacks_.on_closed);
    const std::string error_context = "cannot create " + path_.string();
    const os::descriptor directory{
        os::check_syscall(open(path_.parent_path().c_str(), O_PATH | O_CLOEXEC), error_context)};
    // The hash fits in sun_path and is the same in each run, so killed daemons leave at most one such file.
    const std::string temporary_name =
        "systole-socket." + std::to_string(net::hash_name(path_.filename().string()));
    const sockaddr_un address = os::make_proc_fd_address(directory, '/' + temporary_name);
    unlink(address.sun_path);
    os::check_syscall(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
                      error_context);
    if (listen(listener_.get(), SOMAXCONN) < 0 || chmod(address.sun_path, 0666) < 0 ||
        rename(address.sun_path, path_.c_str()) < 0) {
        const int error = errno;
        unlink(address.sun_path);
        os::throw_system_error(error_context, error);
    }
}

local_server::~local_server() { unlink(path_.c_str()); }

void local_server::accept_connection() {
    connection client{
        os::descriptor{accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}};
    // After EMFILE the listener stays readable, so sleep to avoid a busy loop.
    if (!client.socket) return std::this_thread::sleep_for(1ms);
    const connection_id id{++accepted_count_};
    const shm::local_reply reply = invoke_with_reply([&] {
        client.caller = get_peer_credentials(client.socket);
        callbacks_.authorize(client.caller);
        if (connections_.size() >= max_connections_)
            throw request_error{EMFILE, "connection limit (" + std::to_string(max_connections_) +
                                            ") reached on " + path_.string()};
        client.watcher =
            std::make_unique<descriptor_watcher>(*io_, client.socket.get(), [this, id] { read_request(id); });
    });
    if (reply.error == 0) {
        connections_.emplace(id, std::move(client));
    } else {
        os::send_message(client.socket, reply);
    }
}

void local_server::read_request(connection_id id) {
    const connection& client = connections_.at(id);
    std::array<std::byte, 1024> buffer;
    request client_request{id, client.caller};
    const ssize_t size = os::receive_message(client.socket, buffer, client_request.descriptors);
    if (size < 0 && errno == EAGAIN) return;
    client_request.bytes =
        std::span{buffer}.first(static_cast<std::size_t>(std::clamp<ssize_t>(size, 0, buffer.size())));
    // Authorize again, since a reload may have revoked access. The connection is closed if the reply cannot
    // be sent, as when the client does not read its replies.
    if (size > 0 && os::send_message(client.socket, invoke_with_reply([&] {
                                         callbacks_.authorize(client.caller);
                                         callbacks_.on_request(client_request);
                                     })))
        return;
    connections_.erase(id);
    callbacks_.on_closed(id);
}

}  // namespace systole
