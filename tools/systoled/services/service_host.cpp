#include "tools/systoled/services/service_host.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include <cassert>

#include "engine/shm/location.hpp"

namespace systole {

service_host::service_host(const std::string& node_name, const service_settings& settings,
                           service_state_file& state_file, service_table& table,
                           std::function<void()> wake_shard)
    : io_{std::make_unique<boost::asio::io_context>(1)},
      registry_{node_name,
                settings,
                state_file,
                table,
                *io_,
                std::move(wake_shard),
                [this](local_server::connection_id connection) { server_.close_connection(connection); }},
      server_{*io_,
              shm::get_auxiliary_path(node_name, shm::services_socket),
              max_services + 256,
              {[this](const credentials& caller) { registry_.authorize_caller(caller); },
               [this](local_server::request& request) { registry_.register_service(request); },
               [this](local_server::connection_id connection) { registry_.handle_disconnect(connection); }}},
      registry_task_{*io_, 200ms, [this] { registry_.run_periodic_tasks(monotonic_now()); }},
      thread_{[this](const std::stop_token& stop_token) {
          pthread_setname_np(pthread_self(), "systole-service");
          // Posted, so that an earlier configure() takes effect before the thread exits.
          const std::stop_callback stop_io{stop_token,
                                           [this] { boost::asio::post(*io_, [this] { io_->stop(); }); }};
          io_->run();
      }} {}

service_host::~service_host() = default;

void service_host::configure(const service_settings& settings) {
    boost::asio::post(*io_, [this, settings] { registry_.configure(settings); });
}

duration service_host::begin_shutdown() {
    assert(thread_.joinable());
    thread_.request_stop();
    thread_.join();
    return registry_.begin_shutdown(monotonic_now());
}

}  // namespace systole
