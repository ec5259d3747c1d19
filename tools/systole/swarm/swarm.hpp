#pragma once

#include <string>

namespace systole {

struct swarm_options {
    std::string config_file;
    std::size_t peer_count = 1000;
    std::size_t monitor_count = 3;
    std::string bfd_monitor;    ///< if set, the peers are BFD neighbours of this address
    std::string first_address;  ///< of the BFD neighbours; empty selects the `listen` address
    bool should_print_peers = false;
};

inline constexpr std::string_view swarm_command_help =
    R"(It runs until SIGINT or SIGTERM and takes commands on standard input, where
PEERS is a number, a range like 0-99, or all:
  kill PEERS            stop sending until restarted
  restart PEERS         resume as a new incarnation
  pause PEERS DURATION  stop sending for DURATION
  delay PEERS DURATION  delay every packet by DURATION; 0s disables the delay
  junk TIMES            add TIMES invalid packets to each heartbeat; 0 disables
  stalls                list the swarm's new stalls of 2ms or more, as JSON
  reload                read the key file again
and, for BFD neighbours:
  disable PEERS         go to AdminDown
  enable PEERS          leave AdminDown
  interval PEERS DURATION  send and receive at that interval)";

/// Runs the swarm until SIGINT or SIGTERM, or only prints the monitor's [[peer]] tables if
/// `should_print_peers`. Throws config_error or std::invalid_argument for invalid settings. Call it on the
/// main thread.
void run_swarm(const swarm_options& options, bool is_json_output);

}  // namespace systole
