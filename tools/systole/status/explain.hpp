#pragma once

#include "tools/systole/status/history.hpp"
#include "tools/systole/status/styled.hpp"

namespace systole {

/// Returns a phrase that explains `peer.reason`.
std::string describe_reason(const client::reading& peer);

/// Returns the group's verdict on `peer`, such as "failed, suspected by 2". The result is empty if `views` is
/// null, or if the peer is neither failed nor suspected.
std::string format_group_verdict(const shm::view_table* views, std::string_view peer);

/// Returns the output of `status PEER`: state, reason, timeouts, address and latest transitions.
std::vector<styled_line> explain_peer(const client::attachment& node, const peer_row& peer);

}  // namespace systole
