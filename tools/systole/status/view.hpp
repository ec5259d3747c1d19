#pragma once

#include <thread>

#include "client/attachment.hpp"

namespace systole {

/// Runs `systole view`. An empty `node` selects the only node on this host. Throws client_error if the node
/// does not exist or is not in a group.
void print_view(const std::string& node, bool is_json_output);

/// Prints one line about the view, and the daemon's diagnostic if any. Prints nothing if `node` is not in a
/// group.
void print_view_summary(client::attachment node);

/// Starts a thread that prints each later change of the view. Returns an empty thread if `node` is not in a
/// group.
std::jthread watch_view(client::attachment node, bool is_json_output);

}  // namespace systole
