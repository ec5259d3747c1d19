#include "engine/protocols/protocol_list.hpp"

#include "engine/shard/shard_impl.hpp"

namespace systole {

template class basic_shard<native_module, bfd_monitor>;

}  // namespace systole
