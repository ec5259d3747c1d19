#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "tools/cli/program.hpp"
#include "tools/systoled/daemon.hpp"
#include "tools/systoled/telemetry/log.hpp"

int main(int argc, char** argv) {
    using namespace systole;
    CLI::App app{"The systole heartbeat engine: watches peers and answers monitors.", "systoled"};
    std::string config_file;
    bool is_check_only = false;
    bool should_use_journal = false;
    app.add_option("-c,--config", config_file, "The configuration file")->required()->type_name("FILE");
    app.add_flag("--check", is_check_only,
                 "Check the configuration and the files that it references, and exit");
    app.add_flag("--journal", should_use_journal, "Log to systemd's journal instead of standard error");
    app.footer(R"(Signals:
  SIGTERM, SIGINT  notify the monitors that this node is leaving, and exit
  SIGHUP           reload the configuration; an invalid one changes nothing

Environment:
  SYSTOLE_DIR  directory of the shared-memory files; /dev/shm if unset)");
    cli::add_examples(app, {"systoled --config /etc/systole/systole.toml"});
    app.callback([&] {
        if (is_check_only) {
            const config settings = read_config(config_file);
            return fmt::print("{} is valid: node {} watches {} peer(s)\n", config_file, settings.name,
                              settings.peers.size());
        }
        open_log(should_use_journal);
        run_daemon(config_file);
    });
    return cli::run_program(app, 8, argc, argv);
}
