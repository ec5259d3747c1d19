#include "tools/systoled/telemetry/metrics_server.hpp"

#include <fcntl.h>
#include <microhttpd.h>
#include <spdlog/spdlog.h>

#include <cassert>

#include "drivers/uring/socket_address.hpp"
#include "engine/os/cores.hpp"
#include "tools/systoled/telemetry/metrics.hpp"
#include "tools/systoled/telemetry/rate_limiter.hpp"

// This uses libmicrohttpd because Debian's build of prometheus-cpp's own server lacks IPv6 and takes two
// seconds to stop, during which a restarting node would monitor no peer.
namespace systole {
namespace {

constexpr unsigned max_connections = 256;
constexpr unsigned idle_timeout_seconds = 10;

os::descriptor open_listener(const net::endpoint& endpoint) {
    const auto address =
        drivers::socket_address::from_endpoint(endpoint, drivers::get_address_family(endpoint.address));
    os::descriptor listener{socket(address.generic.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    const int option_value = 1;
    if (!listener ||
        setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &option_value, sizeof option_value) < 0 ||
        bind(listener.get(), &address.generic, address.size()) < 0 || listen(listener.get(), SOMAXCONN) < 0) {
        const char* const error_text = strerror(errno);
        throw std::runtime_error{fmt::format("cannot serve metrics on {}: {}; check `listen` in [metrics]",
                                             to_text(endpoint), error_text)};
    }
    return listener;
}

MHD_Result send_response(MHD_Connection* connection, unsigned status, std::string body) {
    MHD_Response* const response =
        MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_MUST_COPY);
    if (response == nullptr) return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    const MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

MHD_Result handle_request(void* source, MHD_Connection* connection, const char* path, const char* method,
                          const char* /*version*/, const char* /*upload*/, std::size_t* /*upload_size*/,
                          void** /*state*/) noexcept {
    if (thread_local bool is_priority_lowered = false; !std::exchange(is_priority_lowered, true))
        os::set_background_priority("systole-metrics");
    try {
        const std::string_view method_name{method};
        if (std::string_view{path} != "/metrics" || (method_name != "GET" && method_name != "HEAD"))
            return send_response(connection, MHD_HTTP_NOT_FOUND,
                                 "Not found. Only GET /metrics is supported.\n");
        return send_response(connection, MHD_HTTP_OK, static_cast<const metrics_source*>(source)->scrape());
    } catch (const std::exception& error) {
        if (thread_local rate_limiter log_limiter{1min}; log_limiter.try_acquire(monotonic_now()))
            spdlog::warn("metrics: a scrape failed: {}", error.what());
        return MHD_NO;
    }
}

}  // namespace

metrics_server::metrics_server(metrics_settings settings)
    : settings_{std::move(settings)},
      socket_{open_listener(settings_.listen)},
      server_{nullptr, MHD_stop_daemon} {}

metrics_server::~metrics_server() = default;

void metrics_server::start(client::attachment node) {
    assert(!server_);
    source_ = std::make_unique<metrics_source>(std::move(node), settings_.peers);
    const int server_socket =
        os::check_syscall(fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0), "cannot duplicate the metrics socket");
    server_.reset(MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr, nullptr,
                                   handle_request, source_.get(), MHD_OPTION_LISTEN_SOCKET, server_socket,
                                   MHD_OPTION_CONNECTION_LIMIT, max_connections,
                                   MHD_OPTION_CONNECTION_TIMEOUT, idle_timeout_seconds, MHD_OPTION_END));
    if (!server_) os::throw_system_error("cannot start the metrics server thread");
    spdlog::info("metrics are at http://{}/metrics", to_text(settings_.listen));
}

}  // namespace systole
