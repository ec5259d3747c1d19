#include "tools/systole/demo/node_launcher.hpp"

#include <fmt/os.h>
#include <unistd.h>

#include <cassert>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "engine/shm/location.hpp"
#include "tools/systoled/config/key_file.hpp"

namespace systole {
namespace {

std::string format_node_config(const launch_settings& settings) {
    assert(!settings.dpdk_prefix_length || !settings.dpdk_device.empty());
    std::string text =
        fmt::format("name = {:?}\n{}\n[io]\nlisten = {:?}\n", settings.name,
                    settings.is_insecure ? "insecure = true" : "key_file = \"key\"", settings.listen_address);
    if (settings.core) text += fmt::format("cores = [{}]\n", *settings.core);
    if (!settings.dpdk_device.empty())
        text += fmt::format("driver = \"dpdk\"\n[io.dpdk]\ndevice = {:?}\n", settings.dpdk_device);
    if (settings.dpdk_prefix_length)
        text += fmt::format("prefix_length = {}\n", *settings.dpdk_prefix_length);
    if (settings.default_interval)
        text += fmt::format("[defaults]\ninterval = \"{}ns\"\n", settings.default_interval->count());
    return text + settings.extra_tables;
}

}  // namespace

std::string format_peer_table(std::string_view name, std::string_view address) {
    return fmt::format("[[peer]]\nname = {:?}\naddress = {:?}\n", name, address);
}

node_launcher::node_launcher(std::filesystem::path binary_directory)
    : binary_directory_{std::move(binary_directory)} {
    create_key_file(get_key_path());
}

node_launcher::~node_launcher() {
    while (!processes_.empty()) processes_.pop_back();
    // The service state file outlives its daemon, and a later daemon of the same name would load it.
    for (const std::string& name : daemon_names_) unlink(shm::get_auxiliary_path(name, "ledger").c_str());
}

const child_process& node_launcher::start_daemon(const launch_settings& settings) {
    daemon_names_.push_back(settings.name);
    const child_process& daemon = start_node(settings, {binary_directory_ / "systoled"});
    for (; !exists(shm::get_segment_path(settings.name)); std::this_thread::sleep_for(5ms)) {
        check_processes_running();
        if (monotonic_now() > last_start_time_ + settings.start_timeout) {
            throw_with_log(fmt::format("systoled did not publish the segment of node {} within {} ms",
                                       settings.name, settings.start_timeout / 1ms));
        }
    }
    return daemon;
}

const child_process& node_launcher::start_swarm(const launch_settings& settings, std::size_t peer_count,
                                                const std::vector<std::string>& options) {
    std::vector<std::string> command{binary_directory_ / "systole", "swarm", "--peers",
                                     std::to_string(peer_count)};
    command.insert(command.end(), options.begin(), options.end());
    const child_process& swarm = start_node(settings, std::move(command));
    if (!swarm.read_line(settings.start_timeout)) {
        throw_with_log(fmt::format("swarm {} exited or was not ready within {} ms", settings.name,
                                   settings.start_timeout / 1ms));
    }
    return swarm;
}

const child_process& node_launcher::start_node(const launch_settings& settings,
                                               std::vector<std::string> command) {
    command.insert(command.begin(), settings.command_prefix.begin(), settings.command_prefix.end());
    command.insert(command.end(),
                   {"--config", write_file(settings.name + ".toml", format_node_config(settings))});
    return start_process(std::move(command));
}

const child_process& node_launcher::start_process(std::vector<std::string> command) {
    assert(!command.empty());
    last_start_time_ = monotonic_now();
    return processes_.emplace_back(std::move(command), get_log_path());
}

void node_launcher::terminate_processes() const noexcept {
    for (const child_process& process : processes_) kill(process.get_pid(), SIGTERM);
}

void node_launcher::check_processes_running() const {
    for (const child_process& process : processes_) {
        if (!process.is_running())
            throw_with_log(fmt::format("child process {} exited unexpectedly", process.get_pid()));
    }
}

void node_launcher::throw_with_log(const std::string& message) const {
    std::ostringstream log;
    log << std::ifstream{get_log_path()}.rdbuf();
    throw std::runtime_error{message + ":\n" + log.str()};
}

std::filesystem::path node_launcher::write_file(const std::string& file_name,
                                                std::string_view contents) const {
    std::filesystem::path path = get_directory() / file_name;
    fmt::output_file(path.string()).print("{}", contents);
    return path;
}

}  // namespace systole
