#pragma once

#include "tools/systoled/local_server.hpp"
#include "tools/systoled/peers/peer_sources.hpp"

namespace systole {

/// Serves a running node's control socket and its reloads. Control thread only.
class live_config {
public:
    /// `peers` must outlive this object. `on_reload` is called with each accepted configuration, for the
    /// settings other than peers. Throws std::system_error if the control socket cannot be created.
    live_config(boost::asio::io_context& io, peer_sources& peers, const config& settings,
                std::function<void(const config&)> on_reload);

    /// Applies the configuration file entirely or not at all, and logs the outcome. Returns the error message
    /// if the file was rejected.
    std::optional<std::string> reload();

private:
    void check_static_settings(const config& new_config) const;
    void handle_request(const shm::peer_request& request);

    std::filesystem::path file_;
    std::map<std::string, config::static_setting> static_settings_;
    std::vector<net::cluster_key> keys_;
    access_list allowed_users_;
    std::function<void(const config&)> on_reload_;
    peer_sources* peers_;
    local_server server_;
};

}  // namespace systole
