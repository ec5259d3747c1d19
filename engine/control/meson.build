core_sources += files('change_planner.cpp', 'node.cpp', 'peer_registry.cpp', 'peer_store.cpp', 'shard_selector.cpp')
