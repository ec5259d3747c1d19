#pragma once

#include "client/attachment.hpp"
#include "tools/systoled/telemetry/metrics_settings.hpp"

struct MHD_Daemon;

namespace systole {

class metrics_source;

/// Serves `GET /metrics` on a background thread. The methods are called on the control thread.
class metrics_server {
public:
    /// Binds and listens on `settings.listen`. Throws std::runtime_error on failure.
    explicit metrics_server(metrics_settings settings);
    ~metrics_server();

    /// Starts the thread; until then, connections wait in the listen backlog. Call it once. Throws
    /// std::system_error on failure.
    void start(client::attachment node);

private:
    metrics_settings settings_;
    os::descriptor socket_;
    std::unique_ptr<metrics_source> source_;
    std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> server_;
};

}  // namespace systole
