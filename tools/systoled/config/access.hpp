#pragma once

#include "tools/systoled/config/table.hpp"

// Readers of the tables that control access: [services], [control] and [discovery]. All throw config_error.
namespace systole {

service_settings read_services(const config_table& root);
access_list read_control(const config_table& root);
discovery_settings read_discovery(const config_table& root, const io_settings& io);

}  // namespace systole
