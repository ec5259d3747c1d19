#pragma once

#include "tools/systole/status/listing.hpp"

namespace systole {

/// The options of `systole status`.
struct status_request {
    std::vector<std::string> peers;  ///< Names or shell patterns. A single name selects the detailed view.
    std::vector<peer_state> states;
    std::optional<peer_order> order;
    bool is_reversed = false;
    std::optional<std::size_t> limit;
    bool should_list_all = false;
    bool is_names_only = false;
};

}  // namespace systole
