# The sans-io engine. Subdirectories are listed in dependency order.
core_sources = []
subdir('time')
subdir('detect')

# The only part of net/ that the client library links.
endpoint_lib = static_library('systole-endpoint', 'net/endpoint.cpp', include_directories: root,
                              gnu_symbol_visibility: 'inlineshidden')
if not builds_daemon
  subdir_done()
endif
subdir('net')
subdir('shm')
subdir('shard')
subdir('protocols')
subdir('control')

core_deps = [fmt, dependency('libsodium'), dependency('nettle'),
             declare_dependency(link_with: [endpoint_lib, scan_lib], dependencies: highway)]
core_dep = declare_dependency(
  include_directories: root,
  link_with: static_library('systole-core', core_sources, include_directories: root, dependencies: core_deps),
  dependencies: core_deps)

subdir('group')
