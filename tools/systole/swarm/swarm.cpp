#include "tools/systole/swarm/swarm.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <cassert>
#include <sstream>

#include "engine/os/signals.hpp"
#include "engine/shm/private_segment.hpp"
#include "tools/systole/json_line.hpp"
#include "tools/systole/swarm/bfd_neighbours.hpp"
#include "tools/systole/swarm/impaired_driver.hpp"
#include "tools/systole/swarm/swarm_identities.hpp"
#include "tools/systoled/running_node.hpp"
#include "tools/systoled/wait_for_shards.hpp"

namespace systole {
namespace {

struct peer_range {
    std::uint32_t first_index;
    std::uint32_t last_index;
};

peer_range parse_range(std::string_view text, std::size_t peer_count) {
    assert(peer_count > 0);
    if (text == "all") return {0, static_cast<std::uint32_t>(peer_count - 1)};
    const auto dash_offset = text.find('-');
    const auto first_index = parse_peer_number(text.substr(0, dash_offset), peer_count);
    const auto last_index = dash_offset == std::string_view::npos
                                ? first_index
                                : parse_peer_number(text.substr(dash_offset + 1), peer_count);
    if (!first_index || !last_index || *first_index > *last_index) {
        throw std::invalid_argument{
            fmt::format("PEERS is {:?}; use a number, a range within 0-{}, or all", text, peer_count - 1)};
    }
    return {*first_index, *last_index};
}

/// A load generator: one ordinary node that acts as many peers.
///
/// In native mode it has one identity for each peer, NAME-0, NAME-1 and so on, all at one address. In BFD
/// mode it has one session for each peer, each from its own address. The shards are unmodified: an
/// `impaired_driver` around each driver simulates crashes, pauses and delays from the shared `impairments`.
///
/// Commands run on the main thread. Those that only change `impairments` apply to the next datagram. The
/// others are submitted to the shards, and return when every shard has executed them.
///
/// The segment is private, so no reader can attach to the swarm.
class swarm {
public:
    swarm(const config& settings, const swarm_options& options, std::vector<peer_settings> sessions)
        : config_file_{settings.file},
          sessions_{std::move(sessions)},
          impairments_{options.peer_count},
          io_drivers_{open_impaired_drivers(settings.io)},
          segment_{node::compute_geometry(sessions_, 0, io_drivers_.shard_drivers.size())},
          local_node_{segment_.get_segment(),
                      {settings.make_key_ring(),
                       sessions_.empty() ? make_swarm_identity_table(settings.name, options.peer_count,
                                                                     options.monitor_count)
                                         : make_swarm_identity_table(settings.name, 1, 1),
                       io_drivers_.shard_drivers.front()->get_traits().queue_depth},
                      sessions_,
                      net::random_stream::from_system(),
                      monotonic_now()},
          engine_{local_node_, io_drivers_, *segment_.get_segment().header, settings.io.cores} {}

    /// Executes one line of `swarm_command_help`. Returns false if it is blank. Throws std::invalid_argument.
    bool execute_command(const std::string& line) {
        std::string verb, peers_text, duration_text, extra_text;
        std::istringstream{line} >> verb >> peers_text >> duration_text >> extra_text;
        if (verb.empty()) return false;
        if (verb == "reload" && peers_text.empty()) return reload_keys();
        if (verb == "stalls" && peers_text.empty()) return print_stalls();
        if (verb == "junk" && duration_text.empty()) return set_invalid_packet_count(peers_text);
        const bool has_duration = verb == "pause" || verb == "delay" || verb == "interval";
        const bool is_bfd_command = verb == "disable" || verb == "enable" || verb == "interval";
        const bool is_known_command =
            is_bfd_command ? !sessions_.empty() : has_duration || verb == "kill" || verb == "restart";
        if (!is_known_command || duration_text.empty() == has_duration || !extra_text.empty()) {
            throw std::invalid_argument{
                "use reload, stalls, junk TIMES, kill PEERS, restart PEERS, pause PEERS DURATION or delay "
                "PEERS DURATION; with --bfd also disable PEERS, enable PEERS or interval PEERS DURATION"};
        }
        const peer_range range = parse_range(peers_text, impairments_.peers.size());
        const duration command_duration = has_duration ? parse_duration(duration_text) : 0ns;
        if (is_bfd_command) {
            verb == "interval"
                ? set_bfd_interval(range, command_duration)
                : apply_bfd_action(range, verb == "enable" ? bfd_action::enable : bfd_action::disable);
            return true;
        }
        if (verb == "restart")
            sessions_.empty() ? restart_peers(range) : apply_bfd_action(range, bfd_action::restart);

        const instant resume_time = monotonic_now() + command_duration;
        for (std::uint32_t peer_index = range.first_index; peer_index <= range.last_index; ++peer_index) {
            impairments::peer_impairment& impairment = impairments_.peers[peer_index];
            impairments_.has_been_impaired[peer_index].set(true);
            if (verb == "delay") {
                impairment.delay.set(command_duration);
            } else if (verb == "pause") {
                impairment.drop_deadline.set(std::max(impairment.drop_deadline.get(), resume_time));
            } else {
                impairment.drop_deadline.set(verb == "kill" ? instant::max() : instant{});
            }
        }
        return true;
    }

    void shut_down() { engine_.shut_down(); }

private:
    driver_set open_impaired_drivers(const io_settings& io) {
        driver_set io_drivers = open_drivers(io, 256, sessions_);
        for (auto& io_driver : io_drivers.shard_drivers) {
            auto wrapped_driver = std::make_unique<impaired_driver>(std::move(io_driver), impairments_);
            impaired_drivers_.push_back(wrapped_driver.get());
            io_driver = std::move(wrapped_driver);
        }
        return io_drivers;
    }

    bool set_invalid_packet_count(std::string_view text) {
        const auto packet_count = parse_peer_number(text, 101);
        if (!packet_count) throw std::invalid_argument{"junk takes a number from 0 to 100"};
        impairments_.invalid_packets_per_heartbeat.set(*packet_count);
        return true;
    }

    bool print_stalls() {
        for (impaired_driver* io_driver : impaired_drivers_) {
            for (stall stall_record{}; io_driver->pop_stall(stall_record);)
                print_json_line({{"stalled_at_ns", to_nanoseconds(stall_record.start_time)},
                                 {"for_ns", stall_record.length.count()}});
        }
        return true;
    }

    void wait_until(const auto& is_done) {
        wait_for_shards([&] { engine_.wake_shards(); }, is_done);
    }

    bool reload_keys() {
        try {
            const native::configure_command configure_command{read_config(config_file_).make_key_ring()};
            for (std::size_t shard_index = 0; shard_index < local_node_.get_shard_count(); ++shard_index)
                wait_until([&] { return local_node_.get_proxy(shard_index).submit(configure_command); });
        } catch (const config_error& error) {
            throw std::invalid_argument{error.what()};
        }
        wait_until([&] { return local_node_.is_idle(); });
        return true;
    }

    void set_bfd_interval(peer_range range, duration interval) {
        peer_registry& registry = local_node_.get_registry();
        for (std::uint32_t index = range.first_index; index <= range.last_index; ++index) {
            if (!registry.apply(registry.plan_peer(make_session_with_interval(sessions_[index], interval)),
                                monotonic_now()))
                wait_until([&] { return registry.resume(monotonic_now()); });
        }
        wait_until([&] { return local_node_.is_idle(); });
    }

    void apply_bfd_action(peer_range range, bfd_action action) {
        const auto make_command = [&](peer_index peer) { return bfd_monitor::command{peer, action}; };
        for (std::uint32_t index = range.first_index; index <= range.last_index; ++index)
            wait_until([&] { return local_node_.submit_peer_command(sessions_[index].name, make_command); });
        wait_until([&] { return local_node_.is_idle(); });
    }

    void restart_peers(peer_range range) {
        for (std::size_t shard_index = 0; shard_index < local_node_.get_shard_count(); ++shard_index) {
            for (std::uint32_t peer_index = range.first_index; peer_index <= range.last_index; ++peer_index) {
                wait_until([&] {
                    return local_node_.get_proxy(shard_index)
                        .submit(native::restart_command{identity_id{peer_index}});
                });
            }
        }
        // The command is acknowledged only when no old incarnation can send any more.
        wait_until([&] { return local_node_.is_idle(); });
    }

    std::filesystem::path config_file_;
    /// Indexed by peer number, which is also the session index: all have the same remote address, and so the
    /// same shard.
    std::vector<peer_settings> sessions_;
    impairments impairments_;
    std::vector<impaired_driver*> impaired_drivers_;
    driver_set io_drivers_;
    shm::private_segment segment_;
    node local_node_;
    running_node engine_;
};

void print_acknowledgement(const std::string& command_text, bool is_json_output) {
    if (is_json_output)
        return print_json_line({{"done", command_text}, {"time_ns", to_nanoseconds(monotonic_now())}});
    fmt::print("done: {}\n", command_text);
    flush_output();
}

void serve_commands(swarm& peer_swarm, const os::signal_source& signals, bool is_json_output) {
    constexpr std::size_t max_line_length = 4096;
    std::array<pollfd, 2> poll_entries{{{signals.get(), POLLIN}, {STDIN_FILENO, POLLIN}}};
    std::string input_buffer;
    for (std::size_t line_number = 1; signals.read_signal() == 0;) {
        if (poll(poll_entries.data(), poll_entries.size(), -1) <= 0 || poll_entries[1].revents == 0) continue;
        std::array<char, max_line_length> chunk{};
        const auto size = read(STDIN_FILENO, chunk.data(), chunk.size());
        if (size <= 0) poll_entries[1].fd = -1;  // EOF ends the commands, not the swarm
        input_buffer.append(chunk.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
        if (size <= 0 ||
            (input_buffer.size() > max_line_length && input_buffer.find('\n') == std::string::npos))
            input_buffer += '\n';
        for (std::size_t line_end = 0; (line_end = input_buffer.find('\n')) != std::string::npos;
             input_buffer.erase(0, line_end + 1), ++line_number) {
            const std::string line = input_buffer.substr(0, input_buffer.find_first_of("\r\n"));
            try {
                if (peer_swarm.execute_command(line)) print_acknowledgement(line, is_json_output);
            } catch (const std::invalid_argument& error) {
                fmt::print(stderr, "systole: standard input:{}: {}\n", line_number, error.what());
            }
        }
    }
}

}  // namespace

void run_swarm(const swarm_options& options, bool is_json_output) {
    assert(options.peer_count > 0);
    const config settings = read_config(options.config_file);
    if (!net::is_peer_name(format_swarm_peer_name(settings.name, options.peer_count - 1))) {
        throw std::invalid_argument{options.config_file +
                                    ": `name` is too long to append the peer numbers; shorten it"};
    }
    std::vector<peer_settings> sessions = make_bfd_neighbours(settings, options);
    if (options.should_print_peers && !sessions.empty()) {
        print_peer_tables(sessions);
        return flush_output();
    }
    if (options.should_print_peers) {
        if (settings.io.listen.address.is_wildcard()) {
            throw std::invalid_argument{options.config_file +
                                        ": set `listen` in [io] to the address that the monitor should use"};
        }
        const std::string address = to_text(settings.io.listen);
        for (std::size_t peer_index = 0; peer_index < options.peer_count; ++peer_index) {
            fmt::print("[[peer]]\nname = \"{}\"\naddress = \"{}\"\n",
                       format_swarm_peer_name(settings.name, peer_index), address);
        }
        return flush_output();
    }
    // In a background job, a read from the terminal must fail instead of stopping the process.
    std::signal(SIGTTIN, SIG_IGN);
    const os::signal_source signals{SIGTERM, SIGINT};
    swarm peer_swarm{settings, options, std::move(sessions)};
    print_acknowledgement("start", is_json_output);
    serve_commands(peer_swarm, signals, is_json_output);
    peer_swarm.shut_down();
}

}  // namespace systole
