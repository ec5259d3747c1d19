# The test tree mirrors the source.
test_deps = [dependency('gtest_main'), dependency('gmock'), fmt,
             meson.get_compiler('cpp').find_library('rapidcheck')]

# Tests take longer to compile than to run.
test_options = get_option('optimization') == '0' ? [] : ['optimization=1']

cluster_dep = declare_dependency(
  link_with: static_library('test-cluster', 'support/cluster.cpp', dependencies: [sim_dep, client_dep],
                            override_options: test_options),
  dependencies: [sim_dep, client_dep])

engine_unit_tests = files(
  'engine/control/peer_registry_test.cpp',
  'engine/control/slot_allocator_test.cpp',
  'engine/net/checksum_test.cpp',
  'engine/net/endpoint_test.cpp',
  'engine/net/frame_test.cpp',
  'engine/net/name_test.cpp',
  'engine/protocols/native/codec_test.cpp',
  'engine/protocols/native/session_state_test.cpp',
  'engine/protocols/native/stream_mac_test.cpp',
  'engine/protocols/native/subscription_table_test.cpp',
  'engine/shard/command_queue_test.cpp',
  'engine/shard/deadline_index_test.cpp',
  'engine/shard/observation_clock_test.cpp',
  'engine/shm/broadcast_ring_test.cpp',
  'engine/shm/index_hash_table_test.cpp',
  'engine/shm/seqlock_test.cpp',
  'engine/time/duration_text_test.cpp',
  'engine/time/tsc_clock_test.cpp',
  'engine/time/wall_clock_map_test.cpp',
)

# The engine's components share one program, so that the lint parses GoogleTest only once for them.
test_suites = {'engine': {
  'sources': engine_unit_tests + files('engine/protocols/native/protocol_test.cpp',
                                       'engine/shard/local_outage_test.cpp'),
  'dependencies': [daemon_dep, cluster_dep]}}

test_suites += {'bfd': {
  'sources': files('engine/protocols/bfd/authentication_test.cpp', 'engine/protocols/bfd/codec_test.cpp',
                   'engine/protocols/bfd/monitor_test.cpp', 'engine/protocols/bfd/session_test.cpp',
                   'engine/protocols/transports_test.cpp', 'drivers/ip_stack/bfd_test.cpp'),
  'dependencies': [daemon_dep, cluster_dep, dependency('libpcap')]}}

test_suites += {'daemon': {
  'sources': files('tools/systoled/io_tasks_test.cpp', 'tools/systoled/peers/resolver_test.cpp',
                   'tools/systoled/config/access_test.cpp', 'tools/systoled/config/bfd_test.cpp',
                   'tools/systoled/config/config_test.cpp', 'tools/systoled/config/group_test.cpp',
                   'tools/systoled/config/key_file_test.cpp', 'tools/systoled/config/metrics_test.cpp',
                   'tools/systoled/config/peers_test.cpp'),
  'dependencies': [daemon_dep, declare_dependency(link_args: '-Wl,--wrap=getaddrinfo')]}}

test_suites += {'launcher': {'sources': files('tools/systole/demo/node_launcher_test.cpp'), 'dependencies': [testbed_dep]}}

subdir('compatibility')
test_suites += {'detect': {'sources': files('engine/detect/detector_test.cpp'), 'dependencies': [detect_dep]}}

driver_tests = files('drivers/steering/software_steering_test.cpp', 'drivers/ip_stack/ip_stack_test.cpp', 'engine/time/device_clock_map_test.cpp',
                     'drivers/uring/kernel_timestamps_test.cpp')
driver_tests += files('drivers/ip_stack/session_tables_test.cpp', 'drivers/sim/network_test.cpp',
                      'drivers/ip_stack/address_set_test.cpp', 'drivers/steering/datagram_ring_test.cpp',
                      'drivers/uring/uring_driver_test.cpp')
driver_test_deps = [drivers_dep, cluster_dep, threads]
if get_option('dpdk')
  driver_tests += files('drivers/dpdk/dpdk_driver_test.cpp', 'drivers/dpdk/ring_device_test.cpp')
  driver_test_deps += dpdk
endif

test_suites += {'drivers': {'sources': driver_tests, 'dependencies': driver_test_deps}}

group_cluster_dep = declare_dependency(
  link_with: static_library('test-group-cluster', 'engine/group/cluster.cpp', dependencies: group_dep, override_options: test_options),
  dependencies: group_dep)

test_suites += {'group': {
  'sources': files('engine/group/codec_test.cpp', 'engine/group/consensus_test.cpp',
                   'engine/group/detector_class_test.cpp', 'engine/group/fault_injection_test.cpp',
                   'engine/group/frame_authenticator_test.cpp', 'engine/group/journal_test.cpp',
                   'engine/group/member_test.cpp', 'engine/group/strong_consensus_test.cpp',
                   'engine/group/vote_table_test.cpp', 'engine/shm/view_table_test.cpp'),
  'dependencies': [core_dep, group_cluster_dep, threads]}}

test_suites += {'simulation': {
  'sources': files('simulation/services_test.cpp', 'simulation/pacing_test.cpp', 'client/threshold_tracker_test.cpp', 'simulation/reconfiguration_test.cpp', 'simulation/fault_injection_test.cpp'),
  'dependencies': [daemon_dep, cluster_dep]}}

test_suites += {'status': {
  'sources': files('tools/systole/status/history_test.cpp', 'tools/systole/status/listing_test.cpp',
                   'tools/systoled/telemetry/transition_log_test.cpp',
                   'tools/systoled/telemetry/rate_limiter_test.cpp', 'tools/systoled/telemetry/health_log_test.cpp',
                   'engine/shm/counters_test.cpp'),
  'dependencies': [daemon_dep, status_dep]}}

test_suites += {'text': {
  'sources': files('tools/text/line_reader_test.cpp', 'tools/text/row_reader_test.cpp',
                   'tools/systoled/peers/peer_list_test.cpp'),
  'dependencies': [daemon_dep]}}

test_suites += {'trace': {'sources': files('tools/systole/trace/capture_test.cpp', 'tools/systole/trace/csv_test.cpp',
                                           'tools/systole/trace/ping_test.cpp', 'tools/systole/trace/read_test.cpp',
                                           'tools/systole/trace/sequencer_test.cpp', 'tools/systole/trace/tune_test.cpp',
                                           'tools/systole/trace/replay_test.cpp'),
                          'dependencies': [trace_dep]}}

# Recording needs the simulated cluster, which is in the engine's program.
test_suites += {'engine': {'sources': test_suites['engine']['sources'] + files('tools/systole/trace/recorder_test.cpp'),
                           'dependencies': test_suites['engine']['dependencies'] + trace_dep}}

subdir('fuzz')

test_programs = []
foreach name, suite : test_suites
  program = executable(name + '_test', suite['sources'], dependencies: test_deps + suite['dependencies'],
                       override_options: test_options)
  test(name, program, timeout: 300, workdir: meson.project_source_root())
  test_programs += program
endforeach
alias_target('unit-tests', test_programs)
