#include "tools/systoled/live_config.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include "engine/shm/location.hpp"

namespace systole {
namespace {

constexpr std::size_t max_clients = 256;

}  // namespace

live_config::live_config(boost::asio::io_context& io, peer_sources& peers, const config& settings,
                         std::function<void(const config&)> on_reload)
    : file_{settings.file},
      static_settings_{settings.static_settings},
      keys_{settings.keys},
      allowed_users_{settings.control},
      on_reload_{std::move(on_reload)},
      peers_{&peers},
      server_{
          io,
          shm::get_auxiliary_path(settings.name, shm::control_socket),
          max_clients,
          {[this, node_name = settings.name](const credentials& caller) {
               if (allowed_users_.is_allowed(caller)) return;
               throw request_error{
                   EACCES,
                   fmt::format("uid {} may not change node \"{}\"; add the user to `users` in [control]",
                               caller.uid, node_name)};
           },
           [this](local_server::request& request) { handle_request(request.decode<shm::peer_request>()); }}} {
}

void live_config::handle_request(const shm::peer_request& request) {
    using enum shm::peer_request::action;
    if (request.type == add) return peers_->add_peer(request);
    if (request.type == remove) return peers_->remove_peer(request.name.view());
    if (request.type != shm::peer_request::action::reload)
        throw request_error{
            EPROTO, fmt::format("unknown control request type {}", static_cast<std::uint32_t>(request.type))};
    if (const auto error = live_config::reload()) throw request_error{EINVAL, *error};
}

void live_config::check_static_settings(const config& new_config) const {
    for (const auto& [key, setting] : new_config.static_settings) {
        if (setting.text == static_settings_.at(key).text) continue;
        throw config_error::from_location(
            file_.string(), setting.line,
            fmt::format("`{}` has changed, which requires a restart; restart systoled or revert it", key));
    }
    if (std::ranges::find_first_of(new_config.keys, keys_) == new_config.keys.end() && !keys_.empty()) {
        throw config_error{
            file_.string() +
            ": the key file no longer has the key in use, so every heartbeat would be "
            "rejected; rotate keys in steps, starting with `systole keygen --add`, or restart"};
    }
}

std::optional<std::string> live_config::reload() {
    std::optional<config> new_config;
    change_plan plan;
    try {
        new_config = read_config(file_);
        check_static_settings(*new_config);
        plan = peers_->plan_reload(*new_config);
    } catch (const std::exception& error) {
        spdlog::error("not reloaded, the old configuration stays: {}", error.what());
        return error.what();
    }
    keys_ = new_config->keys;
    allowed_users_ = new_config->control;
    on_reload_(*new_config);
    const auto [added_count, changed_count, removed_count] =
        peers_->apply_reload(std::move(plan), *new_config);
    new_config.reset();
    malloc_trim(0);
    spdlog::info("reloaded {}: {} peer(s) added, {} changed, {} removed", file_.string(), added_count,
                 changed_count, removed_count);
    return std::nullopt;
}

}  // namespace systole
