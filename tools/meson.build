# One file for all programs: build/tools/systoled and build/tools/systole are executables, so cannot be directories.
csv = meson.get_compiler('cpp').find_library('csv')
text_dep = declare_dependency(
  link_with: static_library('systole-text', 'text/row_reader.cpp', include_directories: root, dependencies: csv),
  dependencies: csv)

daemon_deps = [text_dep, drivers_dep, client_dep, group_dep, threads, dependency('boost', version: '>= 1.81'),
               dependency('libmicrohttpd'), dependency('libsystemd'), dependency('prometheus-cpp-core'),
               dependency('spdlog'), dependency('tomlplusplus')]

daemon_sources = files(
  'systoled/daemon.cpp', 'systoled/io_tasks.cpp', 'systoled/live_config.cpp', 'systoled/local_server.cpp', 'systoled/poll_thread.cpp', 'systoled/running_node.cpp',
  'systoled/config/access.cpp', 'systoled/config/bfd.cpp', 'systoled/config/config.cpp', 'systoled/config/io.cpp', 'systoled/config/key_file.cpp', 'systoled/config/peers.cpp',
  'systoled/group/links.cpp', 'systoled/group/node.cpp', 'systoled/group/service.cpp', 'systoled/group/store.cpp', 'systoled/group/verdict_feed.cpp',
  'systoled/peers/peer_list.cpp', 'systoled/peers/dns_cache.cpp', 'systoled/peers/peer_sources.cpp', 'systoled/peers/resolver.cpp',
  'systoled/telemetry/health_log.cpp', 'systoled/telemetry/log.cpp', 'systoled/telemetry/metrics.cpp', 'systoled/telemetry/metrics_server.cpp',
  'systoled/telemetry/reporter.cpp', 'systoled/telemetry/transition_log.cpp',
  'systoled/services/liveness_watcher.cpp', 'systoled/services/service_host.cpp', 'systoled/services/state_file.cpp', 'systoled/services/registry.cpp')

daemon_dep = declare_dependency(
  link_with: static_library('systole-daemon', daemon_sources, dependencies: daemon_deps),
  dependencies: daemon_deps)

cli11 = dependency('CLI11')

program_dep = declare_dependency(
  link_with: static_library('systole-program', 'cli/program.cpp', include_directories: root, dependencies: [cli11, fmt]),
  dependencies: [cli11, fmt])

systoled_exe = executable('systoled', 'systoled/main.cpp', dependencies: [program_dep, daemon_dep], install: true)

# The demo and the benchmarks both run an engine against a swarm.
testbed_dep = declare_dependency(
  link_with: static_library('systole-testbed', 'systole/demo/child_process.cpp', 'systole/demo/memif_testbed.cpp', 'systole/demo/node_launcher.cpp', dependencies: [daemon_dep, libsystole_dep]),
  dependencies: [daemon_dep, libsystole_dep])

status_dep = declare_dependency(
  link_with: static_library('systole-status', 'systole/status/history.cpp', 'systole/status/listing.cpp', dependencies: client_dep),
  dependencies: client_dep)

trace_libraries = [fmt, core_dep, client_dep, text_dep, dependency('libpcap')]

trace_dep = declare_dependency(
  dependencies: trace_libraries,
  link_with: static_library('systole-trace',
    files('systole/trace/bfd_streams.cpp', 'systole/trace/capture.cpp', 'systole/trace/csv.cpp', 'systole/trace/parameter_search.cpp', 'systole/trace/ping.cpp', 'systole/trace/plot.cpp', 'systole/trace/read.cpp', 'systole/trace/record.cpp',
          'systole/trace/recorder.cpp', 'systole/trace/replay.cpp', 'systole/trace/report.cpp', 'systole/trace/sequencer.cpp', 'systole/trace/stored_trace.cpp', 'systole/trace/tune.cpp'),
    dependencies: trace_libraries + json))

systole_deps = [program_dep, json, testbed_dep, status_dep, trace_dep, dependency('ncursesw')]

# CLI11 is header-only and is compiled again in each translation unit that uses it, so the commands form one unit.
systole_commands = static_library('systole-commands',
  'systole/commands/demo.cpp', 'systole/commands/doctor.cpp', 'systole/commands/exec.cpp', 'systole/commands/keygen.cpp',
  'systole/commands/peer.cpp', 'systole/commands/readmit.cpp', 'systole/commands/record.cpp', 'systole/commands/reload.cpp',
  'systole/commands/replay.cpp', 'systole/commands/status.cpp', 'systole/commands/swarm.cpp', 'systole/commands/top.cpp',
  'systole/commands/tune.cpp', 'systole/commands/view.cpp', 'systole/commands/wait.cpp', 'systole/commands/watch.cpp',
  dependencies: systole_deps, override_options: ['unity=on', 'unity_size=100'])

systole_sources = files(
  'systole/main.cpp',
  'systole/demo/demo.cpp',
  'systole/doctor/core_checks.cpp', 'systole/doctor/doctor.cpp', 'systole/doctor/check_context.cpp', 'systole/doctor/network_checks.cpp',
  'systole/exec/exec.cpp', 'systole/exec/notify_socket.cpp',
  'systole/status/explain.cpp', 'systole/status/status.cpp', 'systole/status/styled.cpp', 'systole/status/view.cpp', 'systole/status/wait.cpp', 'systole/status/watch.cpp',
  'systole/swarm/bfd_neighbours.cpp', 'systole/swarm/impaired_driver.cpp', 'systole/swarm/swarm.cpp',
  'systole/top/frame.cpp', 'systole/top/terminal.cpp', 'systole/top/top.cpp')

# With a prefix other than /usr, libsystole may be outside the dynamic loader's search path.
library_path = get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir')
systole_exe = executable('systole', systole_sources, link_with: systole_commands, dependencies: systole_deps,
                         install: true, install_rpath: library_path)

# The targets that the system tests need.
alias_target('programs', systoled_exe, systole_exe, libsystole, examples)
